// One session of the Live protocol.
const PING_MS = 2000;
const MOST_UNSENT_BYTES = 200000;
const RATE = 24000;
const HEALTH_MS = 5000;
// The server reports every 80 ms. These count checks, not time, since a tab can be frozen too.
const CHECK_MS = 500;
const [STALLED_AFTER, LOST_AFTER] = [4, 20];

export class Call {
  // `on` has: started, audio, tick, roundTrip, missed, stalled, problem and ended.
  constructor(role, dials, token, on) {
    const url = new URL("v1/live/sessions?events=1", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    if (token) url.searchParams.set("token", token);
    this.on = on;
    this.socket = new WebSocket(url);
    this.socket.onopen = () => {
      const session = { model: "duplexlm", instructions: role || null, delegation: { type: "responses" }, duplexlm: dials };
      this.send("session.start", { session });
    };
    this.socket.onmessage = ({ data }) => this.receive(JSON.parse(data));
    this.socket.onclose = ({ reason }) => on.ended(reason, Boolean(this.started));
    this.silentChecks = 0;
    this.watchdog = setInterval(() => this.check(), CHECK_MS);
  }

  check() {
    if (++this.silentChecks === STALLED_AFTER && this.started) this.on.stalled(true);
    if (this.silentChecks < LOST_AFTER * (this.started ? 1 : 3)) return;
    this.on.ended("The server stopped answering. Check it and the network, then start again.", Boolean(this.started));
  }

  adjust(dials) {
    if (this.started) this.send("session.update", { session: { duplexlm: dials } });
  }

  hear(samples) {
    if (this.socket.bufferedAmount > MOST_UNSENT_BYTES) return this.on.missed(samples.length / RATE, "The network is too slow");
    this.send("session.input_audio.append", { audio: btoa(String.fromCharCode(...new Uint8Array(samples.buffer))) });
  }

  close() {
    clearInterval(this.pinger);
    clearInterval(this.watchdog);
    this.socket.onclose = this.socket.onmessage = null;
    this.socket.close();
  }

  send(type, fields) {
    if (this.socket.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify({ type, ...fields }));
  }

  receive(event) {
    switch (event.type) {
      case "session.updated":
        return this.on.updated(event.session.duplexlm);
      case "session.started": {
        // Scripts cannot ping, but this changes nothing and is answered at once.
        const ping = () => this.send("session.input_audio.unmute", { event_id: String(performance.now()) });
        this.started = true;
        this.pinger = setInterval(ping, PING_MS);
        this.silentChecks = 0;
        ping();
        return this.on.started(event.session.duplexlm ?? {});
      }
      case "session.input_audio.unmuted":
        return this.on.roundTrip(performance.now() - Number(event.client_event_id));
      case "session.output_audio.delta":
        return this.on.audio(new Int16Array(Uint8Array.from(atob(event.delta), (c) => c.charCodeAt(0)).buffer));
      case "duplexlm.event":
        if (this.silentChecks >= STALLED_AFTER) this.on.stalled(false);
        this.silentChecks = 0;
        return this.on.tick(event);
      case "duplexlm.dropped":
        return this.on.missed(event.seconds, "The server fell behind");
      case "error":
        return this.on.problem(event.error.message);
    }
  }
}

// A browser hides why a WebSocket was refused, so ask. The token goes as the socket's does.
export async function health(token) {
  try {
    const query = token ? `?${new URLSearchParams({ token })}` : "";
    return await (await fetch(`health${query}`, { signal: AbortSignal.timeout(HEALTH_MS) })).json();
  } catch {
    return null;
  }
}
