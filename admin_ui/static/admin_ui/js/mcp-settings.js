// Fills in the form for an MCP connection from a client's settings. It runs here so that no secret travels twice.
const pasted = document.getElementById("mcp-settings");
const outcome = document.getElementById("mcp-settings-outcome");
const fields = pasted.form.elements;

const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
const addressOf = (entry) => entry.url ?? entry.serverUrl ?? entry.httpUrl;
const isServer = (entry) => isObject(entry) && (addressOf(entry) ?? entry.command) !== undefined;

// READMEs show a whole file, one server, or a piece cut out of the middle.
function serversIn(text) {
  const settings = JSON.parse(text.startsWith('"') ? `{${text.replace(/,$/, "")}}` : text);
  if (isServer(settings)) return [["", settings]];
  const servers = settings.mcpServers ?? settings.servers ?? settings.mcp?.servers ?? settings;
  return Object.entries(servers).filter(([, entry]) => isServer(entry));
}

// Clients that speak only stdio reach an address through mcp-remote, which Toolcrib does not need.
function withoutBridge(entry) {
  const options = Array.isArray(entry.args) ? entry.args.map(String) : [];
  if (!options.some((option) => /^mcp-remote(@|$)/.test(option))) return entry;
  const filled = (text) => text.replace(/\$\{(\w+)\}/g, (variable, name) => entry.env?.[name] ?? variable);
  const headers = options.filter((_, index) => options[index - 1] === "--header").map((header) => filled(header).split(/:\s*(.*)/, 2));
  return { url: options.find((option) => /^https?:/.test(option)), headers: Object.fromEntries(headers) };
}

function say(text, tone) {
  outcome.replaceChildren(Object.assign(document.createElement("p"), { className: `notice ${tone}`, textContent: text }));
}

function fillStdio(name) {
  if (![...(fields.server?.options ?? [])].some((option) => name && option.value === name)) {
    return say(`${name || "This"} is started by a command, which a browser cannot name. An operator must add it to the file of TOOLCRIB_MCP_SERVERS. Someone who manages all connections can then choose it here.`, "warn");
  }
  fields.server.value = name;
  fields.url.value = fields.secret_headers.value = fields.secret_query.value = "";
  say(`Chose ${name} from the operator's file. Its command comes from there, and not from what you pasted.`, "good");
}

function fillAddress(entry) {
  if (!URL.canParse(addressOf(entry))) return say("Its url is not an address.", "bad");
  const address = new URL(addressOf(entry));
  if (fields.server) fields.server.value = "";
  fields.url.value = address.origin + address.pathname;
  fields.secret_headers.value = Object.entries(entry.headers ?? {}).map(([name, value]) => `${name}: ${value}`).join("\n");
  fields.secret_query.value = [...address.searchParams].map(([name, value]) => `${name}=${value}`).join("\n");
  const placeholder = `${fields.secret_headers.value} ${fields.secret_query.value}`.match(/\$\{[^}]*\}/);
  if (placeholder) say(`Filled in. Type the real secret in place of ${placeholder[0]}.`, "warn");
  else say("Filled in. Check the fields, and save.", "good");
}

function fill(name, written) {
  const entry = withoutBridge(written);
  if (addressOf(entry) === undefined) fillStdio(name);
  else fillAddress(entry);
  if (name) fields.name.value = name.replace(/[^\w.-]+/g, "-").replace(/^[_.-]+/, "").slice(0, 64);
}

pasted.addEventListener("input", () => {
  const text = pasted.value.trim();
  if (!text) return outcome.replaceChildren();
  let servers;
  try {
    servers = serversIn(text);
  } catch {
    return say("This is not JSON. Take out any comments, and commas before a closing bracket.", "bad");
  }
  if (servers.length === 0) return say("No server here has a url or a command.", "bad");
  if (servers.length === 1) return fill(...servers[0]);
  const choices = Object.assign(document.createElement("p"), { className: "row close", textContent: "Choose one:" });
  for (const [name, entry] of servers) {
    const button = Object.assign(document.createElement("button"), { type: "button", className: "small", textContent: name });
    button.addEventListener("click", () => fill(name, entry));
    choices.append(button);
  }
  outcome.replaceChildren(choices);
});
