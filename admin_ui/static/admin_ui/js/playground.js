// Sends a chat's messages, lets a person stop or retry one, and keeps the chat's name in the address.
import { updateErrorToast } from "./error-toast.js";

const [input, send, stop, chat, thinking] = ["input", "send", "stop", "chat", "thinking"].map((id) => document.getElementById(id));
const { form } = input;
let turn = null; // This names the request that is under way, so that Stop can refer to it.

function post(fields) {
  const body = new URLSearchParams([...new FormData(form), ["turn", turn], ...Object.entries(fields)]);
  return fetch(location.pathname, { method: "POST", body, headers: { "HX-Request-Type": "partial" } }).catch(() => null);
}

function setTurn(name) {
  turn = name;
  send.hidden = Boolean(turn);
  stop.hidden = thinking.hidden = !turn;
  stop.disabled = false;
}

// Returns whether the server has taken the message. If not, it stays where it was.
async function ask(fields) {
  if (turn) return false;
  setTurn(crypto.getRandomValues(new Uint32Array(3)).join("-"));
  const names = ["chat", "connection", "role", "toolset", "mode", "user_id"];
  history.replaceState(null, "", `?${new URLSearchParams([...new FormData(form)].filter(([name, value]) => names.includes(name) && value))}`);
  const response = await post(fields);
  const text = await response?.text().catch(() => "");
  setTurn(null);
  if (updateErrorToast(response, text)) return false;
  if (response.ok) for (const button of chat.querySelectorAll("[data-continue]")) button.remove();
  chat.insertAdjacentHTML("beforeend", text); // The server's template has escaped it.
  input.focus();
  send.scrollIntoView({ block: "nearest" });
  return response.ok;
}

send.addEventListener("click", async () => {
  const sent = input.value;
  if (sent.trim() && (await ask({})) && input.value === sent) input.value = "";
});

stop.addEventListener("click", async () => {
  stop.disabled = true;
  const response = await post({ stop: "1" });
  if (updateErrorToast(response, await response?.text(), { pageShowsClientErrors: false })) stop.disabled = false;
});

chat.addEventListener("click", async ({ target }) => {
  if ("continue" in target.dataset) ask({ continue: "1" });
  const unsent = "retry" in target.dataset && target.closest(".unsent");
  if (unsent && (await ask({ retry: unsent.querySelector(".user-message").textContent }))) unsent.remove();
});

input.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send.click();
});

// Enter in another field would press New chat.
form.addEventListener("keydown", (event) => event.key === "Enter" && event.target.matches("input") && event.preventDefault());
