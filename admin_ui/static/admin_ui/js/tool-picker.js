// Finds tools by name, and ticks them into a toolset's list. The list is the form's value, so it can be pasted into too.
import { namesLike } from "./suggestions.js";

const MAX_SUGGESTIONS = 100; // The server sends no more than this.
const list = document.getElementById("tools");
const [search, picks, hint] = ["input", ".picks", ".hint"].map((part) => document.querySelector(`#tool-picker ${part}`));
const chosen = () => new Set(list.value.match(/[^\s,]+/g));

function showChosen() {
  const names = chosen();
  for (const box of picks.querySelectorAll("input")) box.checked = names.has(box.value);
}

function pickFor(name) {
  const label = Object.assign(document.createElement("label"), { className: "check" });
  label.append(Object.assign(document.createElement("input"), { type: "checkbox", value: name }), ` ${name}`);
  return label;
}

async function find() {
  const text = search.value;
  const names = await namesLike("tool", text);
  if (search.value !== text) return;
  picks.replaceChildren(...names.map(pickFor));
  showChosen();
  if (names.length >= MAX_SUGGESTIONS) hint.textContent = `These are the first ${MAX_SUGGESTIONS}. Type more of the name.`;
  else hint.textContent = names.length ? "" : "No tool was found.";
}

picks.addEventListener("change", ({ target: box }) => {
  const names = chosen();
  if (box.checked) names.add(box.value);
  else names.delete(box.value);
  list.value = [...names].join("\n");
});
list.addEventListener("input", showChosen);
search.addEventListener("input", find);
// Enter would save the toolset.
search.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
find();
