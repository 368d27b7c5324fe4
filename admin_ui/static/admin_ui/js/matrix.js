// Saves each checkbox of the matrix of roles and tools as soon as it changes.
import { updateErrorToast } from "./error-toast.js";

const form = document.getElementById("matrix");
const done = document.getElementById("done");

form?.addEventListener("change", async ({ target: box }) => {
  const wanted = box.checked;
  const body = new URLSearchParams(new FormData(form));
  body.set("tool", box.closest("tr").dataset.tool);
  body.set("role", box.value);
  if (wanted) body.set("granted", "on");
  const response = await fetch(location.pathname, { method: "POST", body, headers: { "HX-Request-Type": "partial" } }).catch(() => null);
  if (!response?.ok) box.checked = !wanted;
  const text = await response?.text();
  if (!updateErrorToast(response, text)) done.innerHTML = text; // The server's template has escaped it.
});
