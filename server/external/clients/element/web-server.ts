// Serves Element's files, with a config for one homeserver.

import { readFile } from "node:fs/promises";
import http from "node:http";
import { extname, join } from "node:path";

const TYPES: Record<string, string> = {
  ".css": "text/css",
  ".html": "text/html",
  ".js": "text/javascript",
  ".json": "application/json",
  ".svg": "image/svg+xml",
  ".ts": "text/javascript",
  ".wasm": "application/wasm",
};

export function webServer(folder: string, homeserver: string): http.Server {
  const config = {
    homeserver,
    disable_guests: true,
    // By default these name Element's own hosts.
    integrations_ui_url: "",
    integrations_rest_url: "",
    jitsi: { preferred_domain: "jitsi.invalid" },
    element_call: { url: "http://call.invalid" },
    // Tips would cover the controls.
    features: { feature_release_announcement: false },
  };
  return http.createServer(async (request, response) => {
    const { pathname } = new URL(request.url ?? "/", "http://site");
    const path = pathname === "/" ? "/index.html" : pathname;
    const body =
      path === "/config.json" ? JSON.stringify(config) : await readFile(join(folder, path)).catch(() => null);
    response
      .writeHead(body ? 200 : 404, { "content-type": TYPES[extname(path)] ?? "application/octet-stream" })
      .end(body);
  });
}
