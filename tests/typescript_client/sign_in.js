// Signs in with OAuth, knowing only the server's address, and makes a call.
// Usage: node sign_in.js SDK URL TOOL, where SDK is v1, v2 or v2-legacy.
// It prints the address to open in a browser, and then the revision and the result as JSON.
import { once } from "node:events";
import { createServer } from "node:http";

const [sdk, url, tool] = process.argv.slice(2);

const { Client, StreamableHTTPClientTransport } =
  sdk === "v1"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

const listener = createServer((request, response) => response.end("You can close this page.")).listen(0, "127.0.0.1");
await once(listener, "listening");
const callback = once(listener, "request");
const redirectUrl = `http://127.0.0.1:${listener.address().port}/callback`;

const saved = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript SDK", redirect_uris: [redirectUrl] },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => void (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => void (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => void (saved.verifier = verifier),
  discoveryState: () => saved.discovery,
  saveDiscoveryState: (discovery) => void (saved.discovery = discovery),
  redirectToAuthorization: (address) => console.log((saved.address = address.href)),
};
const newClient = () => new Client({ name: "tests", version: "1" }, sdk === "v2" ? { versionNegotiation: { mode: "auto" } } : {});
const newTransport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });

const refused = newTransport();
await newClient().connect(refused).catch((error) => {
  if (!saved.address) throw error;
});
const answer = new URL((await callback)[0].url, redirectUrl).searchParams;
await refused.finishAuth(sdk === "v1" ? answer.get("code") : answer);

const [client, transport] = [newClient(), newTransport()];
await client.connect(transport);
saved.tokens.access_token += "0"; // Each of these calls gets a 401, and uses the same refresh token.
await Promise.all([client.listTools(), client.listTools(), client.listTools()]);
const call = { name: tool, arguments: { n: 20 } };
const result = await client.callTool(url.endsWith("mode=search") ? { name: "call_tool", arguments: call } : call);
console.log(JSON.stringify({ revision: transport.protocolVersion, result }));
await client.close();
process.exit();
