// Lists what can be imported as the server works through them, and lets a person search, pick and import them.
import { updateErrorToast } from "./error-toast.js";

const form = document.getElementById("import");
const [failure, list, search, all, actions, tally] = ["failure", "operations", "find", "all", "import-actions", "tally"].map((id) => document.getElementById(id));
const heldBack = document.getElementById("held-back");
const notice = document.getElementById("oauth-proposal");
const body = list.querySelector("tbody");
const progress = list.querySelector("progress");
let running = new AbortController();

const boxes = (selector = "tr") => [...body.querySelectorAll(`${selector} .tick`)];
const shownBoxes = () => boxes("tr:not([hidden])");
const ticked = (some) => some.filter((box) => box.checked);

// Sends the form, and yields each line of the answer. It yields none if the request is refused.
async function* send(action, names, signal) {
  const fields = new FormData(form);
  fields.set("action", action);
  // The names go in one field, because a large document has more operations than a form may have fields.
  fields.set("chosen", names.join(" "));
  const response = await fetch(location.pathname, { method: "POST", body: fields, headers: { "HX-Request-Type": "partial" }, signal });
  if (response.headers.has("Toolcrib-Error")) failure.innerHTML = await response.text();
  else updateErrorToast(response, "", { pageShowsClientErrors: false });
  if (!response.ok) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}

function rowsOf(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return [...template.content.children];
}

function filter(rows) {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const row of rows) {
    row.searchText ??= `${row.dataset.tags} ${row.textContent}`.toLowerCase();
    row.hidden = !words.every((word) => row.searchText.includes(word));
  }
}

function count() {
  if (!progress.hidden) return;
  const [shown, chosen] = [shownBoxes(), ticked(boxes())];
  all.checked = shown.length > 0 && ticked(shown).length === shown.length;
  all.indeterminate = !all.checked && ticked(shown).length > 0;
  actions.querySelector("button").disabled = chosen.length === 0;
  heldBack.hidden = !actions.hidden || boxes().length === 0; // After an import, only these rows have a box.
  heldBack.querySelector("button").disabled = chosen.length === 0;
  const hiddenCount = chosen.length - ticked(shown).length;
  const skippedCount = body.querySelectorAll("[data-skipped]").length;
  tally.textContent = [
    actions.hidden ? `${body.rows.length - skippedCount - boxes().length} imported` : `${chosen.length} of ${boxes().length} chosen`,
    hiddenCount && `${hiddenCount} of them hidden by the search`,
    skippedCount && `${skippedCount} skipped`,
  ].filter(Boolean).join(", ");
}

function clear() {
  running.abort();
  running = new AbortController();
  failure.replaceChildren();
  body.replaceChildren();
  list.hidden = heldBack.hidden = notice.hidden = true;
}

async function run(action) {
  const imports = action !== "preview";
  const names = imports ? ticked(boxes()).map((box) => box.dataset.name) : [];
  clear();
  const { signal } = running;
  if (imports) search.value = "";
  list.hidden = progress.hidden = false;
  actions.hidden = all.hidden = true;
  progress.removeAttribute("value");
  tally.textContent = "Reading…";
  let last;
  try {
    for await (last of send(action, names, signal)) {
      if (signal.aborted) return;
      if (last.notice) Object.assign(notice, { innerHTML: last.notice, hidden: false });
      const rows = rowsOf(last.html);
      filter(rows);
      body.append(...rows);
      Object.assign(progress, { max: last.total, value: last.done });
      tally.textContent = `${last.done} of ${last.total} ${form.dataset.noun}`;
    }
  } catch {
    if (!signal.aborted) updateErrorToast();
  }
  if (signal.aborted) return;
  list.hidden = !last;
  progress.hidden = true;
  actions.hidden = all.hidden = imports;
  document.getElementById("outcome-heading").hidden = !imports;
  count();
  if (last && last.done < last.total) {
    failure.innerHTML = `<p class="notice bad" role="alert">It stopped after ${last.done} of ${last.total} ${form.dataset.noun}. Preview again to go on.</p>`;
  }
}

// Hundreds of schemas would make the page slow, so each is fetched when its row is opened.
async function showSchema(details) {
  const place = details.querySelector(".schema");
  if (!details.open || place.hasChildNodes()) return;
  place.textContent = "Loading…";
  let schema;
  try {
    for await (const { html } of send("schema", [details.dataset.candidate], running.signal)) {
      schema = rowsOf(html)[0]?.querySelector(".schema");
    }
  } catch {
    if (details.isConnected) updateErrorToast();
  }
  place.replaceChildren(...(schema?.childNodes ?? []));
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!list.hidden && !progress.hidden && event.submitter.value !== "preview") return; // This is a second click.
  run(event.submitter.value);
});

form.addEventListener("change", ({ target }) => {
  if (["roles", "tags", "owner"].includes(target.name)) return;
  if (!list.contains(target)) return clear(); // The preview no longer describes these choices.
  if (target === all) for (const box of shownBoxes()) box.checked = all.checked;
  count();
});

search.addEventListener("input", () => {
  filter(body.rows);
  count();
});
search.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
body.addEventListener("toggle", ({ target }) => showSchema(target), true);
