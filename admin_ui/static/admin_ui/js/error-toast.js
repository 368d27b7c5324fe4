// A failure of the server goes in a corner, so that what is shown stays.
const toast = document.getElementById("trouble");

function describe(response, text) {
  if (response?.headers.has("Toolcrib-Error")) { // Otherwise it may be a proxy's page.
    return new DOMParser().parseFromString(text, "text/html").body.textContent.trim();
  }
  return response ? `The request failed with HTTP status ${response.status}.` : "The server cannot be reached.";
}

// Takes nothing if no reply came. Returns whether there is trouble.
export function reportTrouble(response, text, { showsRefusals = true } = {}) {
  toast.hidden = response?.status < (showsRefusals ? 500 : 400);
  if (!toast.hidden) toast.textContent = describe(response, text);
  return !toast.hidden;
}
