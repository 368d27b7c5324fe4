const form = document.getElementById("editor");
const outcome = document.getElementById("outcome");

let unsaved = "unsaved" in form.dataset;
form.addEventListener("input", (event) => (unsaved ||= !event.target.closest(".console")));
form.addEventListener("submit", () => (unsaved = false));
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

let latestRun = 0;

async function run(mode) {
  const body = new URLSearchParams(new FormData(form));
  const thisRun = ++latestRun;
  body.set("run", mode);
  outcome.ariaBusy = "true";
  const response = await fetch(form.dataset.run, { method: "POST", body }).catch(() => null);
  const text = response && (await response.text());
  if (thisRun !== latestRun) return;
  outcome.ariaBusy = "false";
  if (response?.redirected) outcome.textContent = "You are signed out. Sign in in another tab, then copy your work there.";
  else if (response?.ok) outcome.innerHTML = text; // Escaped by the server's templates.
  else outcome.textContent = response ? `The run was refused (HTTP ${response.status}).` : "The server cannot be reached.";
}

form.addEventListener("click", (event) => {
  const button = event.target.closest("button[data-run]");
  if (button) run(button.dataset.run);
});
form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && outcome) {
    event.preventDefault();
    run("once");
  }
});

for (const box of document.querySelectorAll(".code-box")) {
  const [gutter, code] = box.children;
  const number = () => {
    gutter.textContent = code.value.split("\n").map((_, index) => index + 1).join("\n");
    gutter.scrollTop = code.scrollTop;
  };
  number();
  code.addEventListener("input", number);
  code.addEventListener("scroll", () => (gutter.scrollTop = code.scrollTop));

  // Tab indents; after Escape it leaves the field, so the keyboard is never trapped.
  let escaped = false;
  code.addEventListener("keydown", (event) => {
    const plain = !(event.shiftKey || event.ctrlKey || event.metaKey || event.altKey || event.isComposing);
    const line = code.value.slice(0, code.selectionStart).split("\n").at(-1);
    const indent = line.match(/^ */)[0] + (line.trimEnd().endsWith(":") ? "    " : "");
    const insertion = { Tab: escaped ? null : "    ", Enter: `\n${indent}` }[event.key];
    escaped = event.key === "Escape";
    // execCommand is the one way to insert text that keeps the undo history.
    if (plain && insertion && document.execCommand("insertText", false, insertion)) event.preventDefault();
  });
}
