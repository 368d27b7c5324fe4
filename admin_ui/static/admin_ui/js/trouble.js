// A failure of the server goes in a corner, so that what is shown stays.
const toast = document.getElementById("trouble");

// Takes nothing if no reply came. Returns whether there is trouble.
export function reportTrouble(response, text) {
  toast.hidden = response?.status < 500;
  if (toast.hidden) return false;
  toast.textContent = response?.headers.has("Toolcrib-Error") // Otherwise it may be a proxy's page.
    ? new DOMParser().parseFromString(text, "text/html").body.textContent.trim()
    : "The server cannot be reached.";
  return true;
}
