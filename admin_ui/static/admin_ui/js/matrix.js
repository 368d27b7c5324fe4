import { reportTrouble } from "./error-toast.js";

const form = document.getElementById("matrix");
const done = document.getElementById("done");

form?.addEventListener("change", async ({ target: box }) => {
  const wanted = box.checked;
  const body = new URLSearchParams(new FormData(form));
  body.set("tool", box.closest("tr").dataset.tool);
  body.set("role", box.value);
  if (wanted) body.set("granted", "on");
  const response = await fetch(location.pathname, { method: "POST", body, headers: { "HX-Request-Type": "partial" } }).catch(() => null);
  if (response?.headers.has("HX-Refresh")) return location.reload();
  if (!response?.ok) box.checked = !wanted;
  const text = await response?.text();
  if (!reportTrouble(response, text)) done.innerHTML = text; // Escaped by the server's templates.
});
