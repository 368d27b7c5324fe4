// Keeps unsaved work in this browser. The console's arguments are left out, since they may be secret.
const SUBMITTED = "toolcrib-submitted";

// Each tab has its own copy. The shared one outlasts a closed tab, and may by now be another's.
function forget(key) {
  if (localStorage.getItem(key) === sessionStorage.getItem(key)) localStorage.removeItem(key);
  sessionStorage.removeItem(key);
}

export function keepDrafts(form, part) {
  const key = `toolcrib-draft/${form.dataset.draft}`;
  const controls = [...part.querySelectorAll("[name]:enabled")];
  const idOf = (control) => (control.type === "checkbox" ? `${control.name}=${control.value}` : control.name);
  const snapshot = () => JSON.stringify(controls.map((each) => [idOf(each), each.type === "checkbox" ? each.checked : each.value]));
  const stored = "unsaved" in form.dataset ? null : snapshot();

  if (document.querySelector(".notice.saved")) forget(sessionStorage.getItem(SUBMITTED));
  const draft = stored && (sessionStorage.getItem(key) ?? localStorage.getItem(key));
  if (draft) {
    const values = new Map(JSON.parse(draft));
    for (const control of controls) {
      if (values.has(idOf(control))) control[control.type === "checkbox" ? "checked" : "value"] = values.get(idOf(control));
    }
    document.getElementById("restored").hidden = snapshot() === stored;
  }

  const keep = () => {
    const isUnsaved = snapshot() !== stored;
    document.getElementById("unsaved").hidden = !isUnsaved;
    if (isUnsaved) for (const storage of [sessionStorage, localStorage]) storage.setItem(key, snapshot());
    else forget(key);
  };
  keep();
  part.addEventListener("input", keep);
  form.addEventListener("submit", () => sessionStorage.setItem(SUBMITTED, key));
  history.replaceState(null, ""); // So that a reload does not send the form again.
  document.getElementById("discard").addEventListener("click", () => {
    if (!confirm("Discard your unsaved work?")) return;
    forget(key);
    location.replace(location.pathname + location.search);
  });
}
