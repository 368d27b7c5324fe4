// Lists a server's tools and makes calls, then prints the list and the results as JSON.
// Usage: node client.js SDK URL KEY CALLS, where SDK is v1, v2 or v2-legacy, and CALLS is a JSON list.
const [sdk, url, key, calls] = process.argv.slice(2);

const { Client, StreamableHTTPClientTransport } =
  sdk === "v1"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

const client = new Client({ name: "tests", version: "1" }, sdk === "v2" ? { versionNegotiation: { mode: "auto" } } : {});
const transport = new StreamableHTTPClientTransport(new URL(url), {
  requestInit: { headers: { Authorization: `Bearer ${key}` } },
});
await client.connect(transport);
const { tools } = await client.listTools();
const results = [];
for (const call of JSON.parse(calls)) {
  results.push(await client.callTool(call).catch((error) => ({ thrown: error.message })));
}
console.log(JSON.stringify({ revision: transport.protocolVersion, tools, results }));
await client.close();
