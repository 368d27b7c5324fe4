// Shows a failed request in a toast, so that the page's content stays as it is.
const toast = document.getElementById("error-toast");

function describe(response, text) {
  if (response?.headers.has("Toolcrib-Error")) { // Otherwise it may be a proxy's page.
    return new DOMParser().parseFromString(text, "text/html").body.textContent.trim();
  }
  return response ? `The request failed with HTTP status ${response.status}.` : "The server cannot be reached.";
}

// Shows or hides the toast, and returns whether it is shown. Call it without arguments if no response came.
export function updateErrorToast(response, text, { pageShowsClientErrors = true } = {}) {
  const lowestErrorStatus = pageShowsClientErrors ? 500 : 400;
  toast.hidden = Boolean(response) && response.status < lowestErrorStatus;
  if (!toast.hidden) toast.textContent = describe(response, text);
  return !toast.hidden;
}
