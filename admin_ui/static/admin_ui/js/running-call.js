// Reloads the page of a call that is queued or running, once that has changed.
const stateIn = (page) => page.querySelector("[data-state]")?.dataset.state;

setInterval(async () => {
  const response = await fetch(location.pathname).catch(() => null);
  if (response?.ok && stateIn(new DOMParser().parseFromString(await response.text(), "text/html")) !== stateIn(document)) location.reload();
}, 2000);
