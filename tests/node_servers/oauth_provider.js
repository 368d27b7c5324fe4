// Runs oidc-provider on loopback. The arguments are its port and its configuration, as JSON.
import Provider from "oidc-provider";

const [port, configuration] = process.argv.slice(2).map((text) => JSON.parse(text));
const scope = configuration.scopes.join(" ");
const features = {
  ...configuration.features,
  resourceIndicators: { enabled: true, getResourceServerInfo: (context, audience) => ({ scope, audience }) },
  introspection: { enabled: true, allowedPolicy: () => true },
};
const provider = new Provider(`http://127.0.0.1:${port}`, { ...configuration, features });

// A test reads these at /test/state. After /test/hold, requests for a token are never answered.
const state = { issued: 0, held: 0, holds: false };
provider.on("grant.success", () => state.issued++);
const registered = [];
provider.on("registration_create.success", (context, client) => registered.push(client.clientId));
provider.use(async (context, next) => {
  if (context.path === "/test/hold") state.holds = true;
  if (context.path === "/test/forget") await Promise.all(registered.splice(0).map((id) => provider.Client.adapter.destroy(id)));
  if (context.path.startsWith("/test/")) return (context.body = state);
  if (context.path === "/token" && state.holds) await new Promise(() => state.held++);
  await next();
  // The provider's own pages would have a browser load a font from the internet.
  if (typeof context.body === "string") context.body = context.body.replace(/@import url\(.*?\);/g, "");
});
provider.listen(port, "127.0.0.1");
