// Sends a chat message on Enter, and tidies the page when the answer arrives.
const input = document.getElementById("input");
const send = document.getElementById("send");
const chat = document.getElementById("chat");

input.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send.click();
});

// Enter in another field would press New chat.
input.form.addEventListener("keydown", (event) => event.key === "Enter" && event.target.matches("input") && event.preventDefault());
send.addEventListener("htmx:config:request", (event) => input.value.trim() || event.preventDefault());

new MutationObserver(() => {
  if (input.value.trim() === [...chat.querySelectorAll(".user-message")].at(-1)?.textContent) input.value = "";
  for (const button of chat.querySelectorAll("[data-continue]")) if (!chat.lastElementChild.contains(button)) button.remove();
  input.focus();
  send.scrollIntoView({ block: "nearest" });
}).observe(chat, { childList: true });
