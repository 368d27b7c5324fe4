// The browser's part in every form: it is sent once, and survives a sign-in that ends or is renewed meanwhile.
const SENT = "toolcrib-sent-form";
const RESEND_AFTER_MS = 10000; // The person may have stopped the page from loading.

const isSecret = (control) => control.type === "password" || "secret" in control.dataset;
// "seen" goes with the values that were typed, or else they would overwrite what someone else has saved since.
const isKept = (control) => control.name === "seen" || (control.name && !["hidden", "file", "submit"].includes(control.type));
const controlsOf = (form) => [...form.elements].filter(isKept);
const idOf = (control) => (control.type === "checkbox" ? `${control.name}=${control.value}` : control.name);
const propertyOf = (control) => (control.type === "checkbox" ? "checked" : "value");
const actionOf = (form) => new URL(form.getAttribute("action") ?? "", location).pathname;

function remember(form) {
  const controls = controlsOf(form);
  const values = controls.filter((control) => !isSecret(control)).map((control) => [idOf(control), control[propertyOf(control)]]);
  const secrets = controls.filter((control) => isSecret(control) && control.value !== control.defaultValue).map(idOf);
  sessionStorage.setItem(SENT, JSON.stringify({ action: actionOf(form), values, secrets }));
}

function restore({ action, values, secrets }) {
  const typed = new Map(values);
  const forms = [...document.querySelectorAll('form[method="post"]')].filter((form) => actionOf(form) === action);
  for (const control of forms.flatMap(controlsOf)) {
    if (typed.has(idOf(control))) control[propertyOf(control)] = typed.get(idOf(control));
    if (!secrets.includes(idOf(control))) continue;
    Object.assign(control, { value: "", required: true });
    const note = Object.assign(document.createElement("p"), { className: "mistake", textContent: "Type this again. It is not kept." });
    (control.closest("label") ?? control).after(note);
  }
}

if (document.body.matches(".signed-in")) {
  if (document.querySelector(".notice.lost") && sessionStorage.getItem(SENT)) restore(JSON.parse(sessionStorage.getItem(SENT)));
  sessionStorage.removeItem(SENT);
}

let sentAt = -Infinity;
addEventListener("pageshow", () => (sentAt = -Infinity));
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || form.getAttribute("method") !== "post") return;
  const question = event.submitter?.dataset.confirm ?? form.dataset.confirm;
  if (performance.now() - sentAt < RESEND_AFTER_MS || (question && !confirm(question))) return event.preventDefault();
  sentAt = performance.now();
  // The editor keeps its own drafts.
  if (document.body.matches(".signed-in") && !form.dataset.draft && form.id !== "sign-out") remember(form);
});

// A question is about the form as it was sent, so an edit withdraws it. The editor's is sent with the edits.
document.addEventListener("input", () => document.querySelector(".question:not(:has([form]))")?.remove());

// Signing in replaces the CSRF token, so each page that loads tells the other tabs the current one.
const tokens = () => document.querySelectorAll('[name="csrfmiddlewaretoken"]');
const tabs = new BroadcastChannel("toolcrib-csrf");
tabs.onmessage = ({ data }) => tokens().forEach((input) => (input.value = data));
if (tokens().length) tabs.postMessage(tokens()[0].value);
