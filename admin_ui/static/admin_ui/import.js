const form = document.getElementById("import");
const list = document.getElementById("operations");
const boxes = () => [...list.querySelectorAll("input[data-name]")];

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const body = new FormData(form, event.submitter);
  // One field, since a large document has more operations than a form may have fields.
  body.set("chosen", boxes().filter((box) => box.checked).map((box) => box.dataset.name).join(" "));
  list.ariaBusy = "true";
  const response = await fetch(location.href, { method: "POST", body }).catch(() => null);
  if (response?.ok && !response.redirected) list.innerHTML = await response.text(); // Escaped by the server.
  else list.textContent = "That did not work. Choose the file again, or reload the page.";
  list.ariaBusy = "false";
});

form.addEventListener("change", ({ target }) => {
  if (target.id === "all") for (const box of boxes()) box.checked = target.checked;
  else if (!list.contains(target)) list.replaceChildren(); // The preview no longer describes these choices.
});
