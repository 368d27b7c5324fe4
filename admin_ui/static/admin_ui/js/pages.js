// Adds the behaviour that all pages share: local times, filters, tabs, copying and the theme.
import "../vendor/htmx.js";
import { updateErrorToast } from "./error-toast.js";
import "./forms.js";
import "./suggestions.js";

const toLocalIso = (date) => new Date(date - date.getTimezoneOffset() * 60000).toISOString();
const on = (type, selector, handle) =>
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });

function showTimesInViewersZone() {
  for (const time of document.querySelectorAll("time")) {
    if (!time.textContent.endsWith("UTC")) continue;
    time.title = time.textContent;
    time.textContent = toLocalIso(new Date(time.dateTime)).slice(0, 19).replace("T", " ");
  }
}
showTimesInViewersZone();
new MutationObserver(showTimesInViewersZone).observe(document.body, { childList: true, characterData: true, subtree: true });

for (const note of document.querySelectorAll(".zone")) note.textContent = `Times in ${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
for (const input of document.querySelectorAll("input[data-utc]")) {
  const date = new Date(input.dataset.utc);
  if (Number.isNaN(date.valueOf())) continue;
  if (date % 60000) input.step = "any"; // By default the field takes only whole minutes.
  input.value = toLocalIso(date).slice(0, -1);
}

on("change", "[data-period]", ({ value, form }) => {
  const now = new Date();
  const midnight = (days) => new Date(now.getFullYear(), now.getMonth(), now.getDate() + days);
  const periods = { hour: [new Date(now - 3600000)], today: [midnight(0)], yesterday: [midnight(-1), midnight(0)], week: [midnight(-6)] };
  const [since, until] = (periods[value] ?? []).map((date) => toLocalIso(date).slice(0, 16));
  form.elements.since.value = since ?? "";
  form.elements.until.value = until ?? "";
});

on("formdata", "form[data-drop-empty]", (form, { formData }) => {
  for (const [name, value] of [...formData]) {
    if (!value) formData.delete(name);
    else if ("utc" in form.elements[name].dataset) formData.set(name, new Date(value).toISOString());
  }
});

// An export takes the filters as they are typed, whether or not they have been applied.
on("click", "[data-exports]", (link) => {
  const query = new URLSearchParams(new FormData(document.getElementById(link.dataset.exports)));
  query.set("format", new URL(link.href).searchParams.get("format"));
  link.search = query;
});

// The outcome of an earlier action would stand beside the new one, and could be taken for it.
on("click", "[data-replaces-notices]", () => document.querySelectorAll("main > .notice.good").forEach((notice) => notice.remove()));

on("change", "[data-all]", (all) => {
  for (const box of all.closest("table").querySelectorAll("tbody .tick")) box.checked = all.checked;
});

// "All that match" ticks every row, and holds only while they stay ticked.
on("change", ".bulk [name=all]", ({ checked, form }) => {
  if (checked) for (const box of form.querySelectorAll(".tick")) box.checked = true;
});
on("change", "form:has(.bulk [name=all]) .tick", ({ checked, form }) => {
  if (!checked) form.elements.all.checked = false;
});

on("click", "[data-show]", (chosen) => {
  const switcher = chosen.closest(".switcher");
  for (const button of switcher.querySelectorAll("[data-show]")) button.ariaPressed = String(button === chosen);
  for (const pane of switcher.querySelectorAll("[data-pane]")) pane.hidden = pane.dataset.pane !== chosen.dataset.show;
  switcher.dispatchEvent(new Event("switched"));
});

on("click", "[data-copy]", async (button) => {
  const shown = button.closest(".switcher").querySelector("[data-pane]:not([hidden])");
  const pane = shown.querySelector("pre") ?? shown; // A pane may have instructions around what is to be copied.
  getSelection().selectAllChildren(pane); // Without HTTPS there is no clipboard API, so the person copies this selection.
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(pane.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
});

on("click", "#theme", () => {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  document.cookie = `toolcrib_theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=lax`;
  dispatchEvent(new Event("themed"));
});

on("submit", "#sign-out", () => {
  for (const key of Object.keys(localStorage)) if (key.startsWith("toolcrib-draft/")) localStorage.removeItem(key);
});

on("keydown", "body", (_, event) => {
  const search = document.querySelector(".search");
  if (event.key !== "/" || !search || event.target.matches("input:not(.tick), textarea, select")) return;
  event.preventDefault();
  search.select();
});

document.addEventListener("htmx:error", () => updateErrorToast());
document.addEventListener("htmx:after:request", (event) => {
  const { response, text, select } = event.detail.ctx; // An error page lacks the element that hx-select names, so it cannot be shown in place.
  if (updateErrorToast(response, text, { pageShowsClientErrors: !select })) event.preventDefault();
});
