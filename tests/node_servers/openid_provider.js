// Runs oidc-provider on loopback, with people who sign in. The arguments are its port and its configuration, as JSON.
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const [port, configuration] = process.argv.slice(2).map((argument) => JSON.parse(argument));
const people = new Map(); // A test sets a subject's claims, or removes them, at /test/people.
const state = { keyFetches: 0, refreshes: 0, failing: false };

const provider = new Provider(`http://127.0.0.1:${port}`, {
  ...configuration,
  claims: { openid: ["sub"], profile: ["preferred_username", "name"], email: ["email"], groups: ["groups"] },
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (context, audience) => ({ scope: "tools", audience, accessTokenFormat: "jwt" }),
    },
  },
  pkce: { required: () => true },
  findAccount: (context, sub) => people.has(sub) ? { accountId: sub, claims: () => ({ ...people.get(sub), sub }) } : undefined,
  extraTokenClaims: (context, token) => people.get(token.accountId ?? token.clientId),
  issueRefreshToken: (context, client) => client.grantTypeAllowed("refresh_token"),
  rotateRefreshToken: true,
  expiresWithSession: () => false,
});
// Toolcrib's port is not known until it has started, and it needs this provider's address in order to start.
provider.Client.prototype.redirectUriAllowed = (uri) => /^http:\/\/127\.0\.0\.1:\d+\/sign-in\/sso\/callback$/.test(uri);

const SIGN_IN_PAGE = `<!doctype html><title>Provider</title><link rel="icon" href="data:,">
<form method="post"><label>Subject <input name="subject"></label><button>Continue</button></form>`;

async function interact(context) {
  const { params } = await provider.interactionDetails(context.req, context.res);
  if (context.method === "GET") return (context.body = SIGN_IN_PAGE);
  const accountId = new URLSearchParams(await text(context.req)).get("subject");
  let result = { error: "access_denied", error_description: "There is no such person." };
  if (people.has(accountId)) {
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    result = { login: { accountId }, consent: { grantId: await grant.save() } };
  }
  context.status = 303;
  context.redirect(await provider.interactionResult(context.req, context.res, result));
}

provider.on("grant.success", (context) => context.oidc.params.grant_type === "refresh_token" && state.refreshes++);
provider.use(async (context, next) => {
  if (context.path === "/test/people") {
    const { subject, claims } = JSON.parse(await text(context.req));
    claims ? people.set(subject, claims) : people.delete(subject);
  }
  if (context.path === "/test/failing") state.failing = JSON.parse(await text(context.req));
  if (context.path.startsWith("/test/")) return (context.body = state);
  if (state.failing) return (context.status = 503);
  if (context.path === "/jwks") state.keyFetches++;
  return context.path.startsWith("/interaction/") ? interact(context) : next();
});
provider.listen(port, "127.0.0.1");
