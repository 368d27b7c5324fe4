// Connects the tool editor to its live check, its console and its locally kept drafts.
import { argumentForm } from "./argument-form.js";
import { attachCodeMirror, goToLine, markMistakes, setText } from "./code-fields.js";
import { keepDrafts } from "./drafts.js";
import { compact, pretty, readArray, writeArray } from "./json-text.js";
import { parameterBuilder } from "./parameter-builder.js";

const element = (id) => document.getElementById(id);
const [form, definition, checkResult, outcome] = ["editor", "definition", "check-result", "outcome"].map(element);

const refusedOnSaving = (field) => [...field.querySelectorAll(".mistake.saved")].map(({ dataset, textContent }) => ({ path: dataset.at, message: textContent }));

function showMistakes(mistakes) {
  for (const field of definition.querySelectorAll("[data-path]")) {
    const { path } = field.dataset;
    const own = mistakes.filter((mistake) => mistake.path === path || mistake.path.startsWith(`${path}.`) || mistake.path.startsWith(`${path}[`));
    const lines = own.map(({ line, message }) => Object.assign(document.createElement("p"), { className: "mistake", textContent: line ? `Line ${line}: ${message}` : message }));
    // The policy and the saved tests are checked only on saving, so their mistakes stay until the field is edited.
    if (own.length || !field.querySelector(".mistake.saved")) field.querySelector(".mistakes").replaceChildren(...lines);
    markMistakes(element(path), own.length ? own : refusedOnSaving(field));
  }
}

function saveAsTest(button) {
  const area = element("tests");
  const tests = readArray(area.value.trim() || "[]");
  element("advanced").open = button.disabled = true;
  if (!tests) return void (button.textContent = "Mend the saved tests first");
  const isSaved = tests.map(compact).includes(compact(button.dataset.test));
  if (!isSaved) setText(area, pretty(writeArray([...tests, button.dataset.test])));
  button.textContent = isSaved ? "It is a saved test already" : "Added to the saved tests";
}

function setUpConsole() {
  const [showParameters, showArguments] = [parameterBuilder(element("parameters")), argumentForm(element("arguments"))];
  const check = () => checkResult.dispatchEvent(new Event("edited"));
  for (const message of definition.querySelectorAll(".field:not(.code) .mistake")) message.classList.add("saved");
  definition.addEventListener("input", ({ target }) => {
    target.closest(".field")?.querySelectorAll(".mistake.saved").forEach((message) => message.remove());
    check();
  });
  element("provider").addEventListener("change", check);

  new MutationObserver(() => {
    const { mistakes = "[]", schema, publicSchema } = checkResult.firstElementChild?.dataset ?? {};
    showMistakes(JSON.parse(mistakes));
    if (!schema) return;
    showParameters(schema);
    showArguments(publicSchema);
  }).observe(checkResult, { childList: true });
  htmx.process(form);
  checkResult.dispatchEvent(new Event("opened"));

  new MutationObserver(() => {
    const { line, message } = outcome.querySelector("[data-line]")?.dataset ?? {};
    if (line) markMistakes(element("spec.code"), [{ line: Number(line), message }]);
  }).observe(outcome, { childList: true });
  outcome.addEventListener("click", ({ target }) => {
    if (target.dataset.line) goToLine(element("spec.code"), Number(target.dataset.line));
    if (target.dataset.test) saveAsTest(target);
  });

  document.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    // In a one-line field, Enter would otherwise save a draft.
    const runs = event.ctrlKey || event.metaKey || event.target.matches("#console input");
    if (runs || event.target.matches("#editor input")) event.preventDefault();
    if (runs) element("run").click();
  });
}

if (form.dataset.draft) keepDrafts(form, definition);
for (const area of form.querySelectorAll("textarea[data-language]")) attachCodeMirror(area);
if (checkResult) setUpConsole();
