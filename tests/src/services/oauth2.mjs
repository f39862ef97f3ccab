// @ts-check
// Settings only: all of the protocol is oidc-provider's.
import { createPublicKey } from "node:crypto";
import Provider, { errors } from "oidc-provider";

/** @type {{port: number, id: string, secret: string, lifetime: number, keys: [string, string][]}} */
const { port, id, secret, lifetime, keys } = JSON.parse(process.env.SETTINGS ?? "");

/**
 * @param {unknown} _context
 * @param {string} resource
 * @returns {{scope: string}}
 */
function getResourceServerInfo(_context, resource) {
  if (resource !== "https://orders.example") throw new errors.InvalidTarget();
  return { scope: "orders:read orders:write" };
}

/**
 * @param {{headers: {authorization?: string}}} context
 * @returns {void}
 */
function logGrant(context) {
  console.log(`granted by ${context.headers.authorization ? "header" : "body"}`);
}

const machine = { grant_types: ["client_credentials"], redirect_uris: [], response_types: [] };
const jwks = { keys: keys.map(([kid, pem]) => ({ ...createPublicKey(pem).export({ format: "jwk" }), kid })) };
const signer = { ...machine, client_id: "signer", token_endpoint_auth_method: "private_key_jwt", jwks };

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ ...machine, client_id: id, client_secret: secret }, ...(keys.length > 0 ? [signer] : [])],
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    introspection: { enabled: true },
    resourceIndicators: { enabled: true, getResourceServerInfo },
  },
  ttl: { ClientCredentials: lifetime },
});
provider.on("grant.success", logGrant);
provider.listen(port, "127.0.0.1", () => console.log("listening"));
