// Times in the viewer's zone, confirmations, and tidy filter addresses.

const local = (date) => new Date(date - date.getTimezoneOffset() * 60000).toISOString();

for (const time of document.querySelectorAll("time")) {
  time.title = time.textContent;
  time.textContent = local(new Date(time.dateTime)).slice(0, 19).replace("T", " ");
}

for (const input of document.querySelectorAll("input[data-utc]")) {
  const date = new Date(input.dataset.utc);
  if (!Number.isNaN(date.valueOf())) input.value = local(date).slice(0, 16);
}

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

for (const form of document.querySelectorAll("form[data-drop-empty]")) {
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) {
      if (!value) formData.delete(name);
      else if ("utc" in form.elements[name].dataset) formData.set(name, new Date(value).toISOString());
    }
  });
}
