// Keeps unsaved work in this browser. The console's arguments are left out, since they may be secret.
const SUBMITTED = "toolcrib-submitted";

// sessionStorage has this tab's copy. The copy in localStorage survives a closed tab, and is kept if another tab wrote it.
function forget(key) {
  if (localStorage.getItem(key) === sessionStorage.getItem(key)) localStorage.removeItem(key);
  sessionStorage.removeItem(key);
}

export function keepDrafts(form, section) {
  const key = `toolcrib-draft/${form.dataset.draft}`;
  const controls = [...section.querySelectorAll("[name]:enabled")];
  const idOf = (control) => (control.type === "checkbox" ? `${control.name}=${control.value}` : control.name);
  const snapshot = () => JSON.stringify(controls.map((control) => [idOf(control), control.type === "checkbox" ? control.checked : control.value]));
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

  const saveDraft = () => {
    const isUnsaved = snapshot() !== stored;
    document.getElementById("unsaved").hidden = !isUnsaved;
    if (isUnsaved) for (const storage of [sessionStorage, localStorage]) storage.setItem(key, snapshot());
    else forget(key);
  };
  saveDraft();
  section.addEventListener("input", saveDraft);
  form.addEventListener("submit", () => sessionStorage.setItem(SUBMITTED, key));
  history.replaceState(null, ""); // This keeps a reload from sending the form again.
  document.getElementById("discard").addEventListener("click", () => {
    if (!confirm("Discard your unsaved work?")) return;
    forget(key);
    location.replace(location.pathname + location.search);
  });
}
