// What the browser test asks of a web client.

import { readFile } from "node:fs/promises";
import http from "node:http";
import { extname, join } from "node:path";

import type { Locator, Page } from "playwright-core";

export interface Upload {
  name: string;
  mimeType: string;
  buffer: Buffer;
}

/** The controls of one client in one page. After `createRoom` or `accept`, the room is open. */
export interface Screen {
  logIn(user: string, password: string): Promise<void>;
  createRoom(name: string, encrypted: boolean): Promise<void>;
  invite(user: string): Promise<void>;
  accept(name: string): Promise<void>;
  send(body: string): Promise<void>;
  sendImage(image: Upload): Promise<void>;
  leave(): Promise<void>;
  /** The element that scrolls. */
  timeline: Locator;
  roomList: Locator;
}

export interface WebClient {
  name: string;
  /** Gives the folder of its files. It may make them in `scratch`. */
  site(scratch: string): Promise<string>;
  /** Its `config.json`. */
  config(homeserver: string): object;
  screen(page: Page): Screen;
}

const TYPES: Record<string, string> = {
  ".css": "text/css",
  ".html": "text/html",
  ".js": "text/javascript",
  ".json": "application/json",
  ".svg": "image/svg+xml",
  ".wasm": "application/wasm",
};

export function webServer(folder: string, config: object): http.Server {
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
