// What stands between the processes, so that a test can watch their traffic or stop it.

import { once } from "node:events";
import { appendFileSync } from "node:fs";
import http from "node:http";
import net from "node:net";
import { buffer } from "node:stream/consumers";

export const LOOPBACK = "127.0.0.1";

/** Listens on any free port, and gives it. */
export async function listen(server: net.Server): Promise<number> {
  await once(server.listen(0, LOOPBACK), "listening");
  return (server.address() as net.AddressInfo).port;
}

/** A TCP relay in front of a server's federation port. */
export class Relay {
  readonly #sockets = new Set<net.Socket>();
  readonly server: net.Server;
  readonly target: number;
  #open = true;

  constructor(target: number) {
    this.target = target;
    this.server = net.createServer((near) => {
      if (!this.#open) return near.destroy();
      const far = net.connect(target, LOOPBACK);
      for (const [from, to] of [
        [near, far],
        [far, near],
      ] as const) {
        this.#sockets.add(from);
        from
          .on("error", () => to.destroy())
          .on("close", () => this.#sockets.delete(from))
          .pipe(to);
      }
    });
  }

  cut(): void {
    this.#open = false;
    for (const socket of this.#sockets) socket.destroy();
  }

  mend(): void {
    this.#open = true;
  }
}

export interface Exchange {
  /** The method and the path. */
  request: string;
  sent: string;
  status: number;
  /** The body of an answer that is no success. */
  refusal?: string;
}

/** An HTTP proxy in front of one client. It logs every exchange, and can stall them as a tunnel would. */
export class Tap {
  readonly exchanges: Exchange[] = [];
  readonly server: http.Server;
  #stall: PromiseWithResolvers<void> | undefined;

  constructor(target: number, log: string) {
    this.server = http.createServer({ keepAliveTimeout: 0 }, (request, response) => {
      this.#forward(target, log, request, response).catch(() => response.destroy());
    });
  }

  async #forward(
    port: number,
    log: string,
    request: http.IncomingMessage,
    response: http.ServerResponse,
  ): Promise<void> {
    const { method, url: path, headers } = request;
    const sent = await buffer(request);
    await this.#stall?.promise;
    const onward = http.request({ host: LOOPBACK, port, method, path, headers }).end(sent);
    response.on("close", () => response.writableFinished || onward.destroy());
    const [answer] = (await once(onward, "response")) as [http.IncomingMessage];
    onward.on("error", () => response.destroy());
    const [status, received] = [answer.statusCode ?? 0, await buffer(answer)];
    await this.#stall?.promise;
    const refusal = status >= 400 ? received.toString() : undefined;
    this.exchanges.push({ request: `${method} ${path}`, sent: sent.toString(), status, refusal });
    appendFileSync(log, `${new Date().toISOString()} ${method} ${path} ${sent}\n  ${status} ${received}\n`);
    response.writeHead(status, answer.headers).end(received);
  }

  /** Nothing passes, either way, until `during` has run. */
  async stalled(during: () => Promise<unknown>): Promise<void> {
    this.#stall = Promise.withResolvers();
    await during().finally(this.#stall.resolve);
  }

  close(): void {
    this.server.close().closeAllConnections();
  }
}
