// matrix-js-sdk expects Node's `Buffer` in a browser too.

export { Buffer } from "buffer";
