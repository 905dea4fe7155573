// One session of the Live protocol.
const PING_MS = 2000;
const MOST_UNSENT_BYTES = 200000;

export class Call {
  // `on` has: started, audio, tick, roundTrip, problem and ended.
  constructor(role, token, on) {
    const url = new URL("v1/live/sessions?events=1", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    if (token) url.searchParams.set("token", token);
    this.on = on;
    this.socket = new WebSocket(url);
    this.socket.onopen = () => {
      const session = { model: "duplexlm", instructions: role || null, delegation: { type: "responses" } };
      this.send("session.start", { session });
    };
    this.socket.onmessage = ({ data }) => this.receive(JSON.parse(data));
    this.socket.onclose = ({ reason }) => on.ended(reason, Boolean(this.started));
  }

  hear(samples) {
    if (!this.started || this.socket.bufferedAmount > MOST_UNSENT_BYTES) return;
    this.send("session.input_audio.append", { audio: btoa(String.fromCharCode(...new Uint8Array(samples.buffer))) });
  }

  close() {
    clearInterval(this.pinger);
    this.socket.onclose = this.socket.onmessage = null;
    this.socket.close();
  }

  send(type, fields) {
    if (this.socket.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify({ type, ...fields }));
  }

  receive(event) {
    switch (event.type) {
      case "session.started": {
        // Scripts cannot ping, but this changes nothing and is answered at once.
        const ping = () => this.send("session.input_audio.unmute", { event_id: String(performance.now()) });
        this.started = true;
        this.pinger = setInterval(ping, PING_MS);
        ping();
        return this.on.started();
      }
      case "session.input_audio.unmuted":
        return this.on.roundTrip(performance.now() - Number(event.client_event_id));
      case "session.output_audio.delta":
        return this.on.audio(new Int16Array(Uint8Array.from(atob(event.delta), (c) => c.charCodeAt(0)).buffer));
      case "duplexlm.event":
        return this.on.tick(event);
      case "duplexlm.dropped":
        return this.on.problem(`The server fell behind, and missed ${event.seconds} s of what you said.`);
      case "error":
        return this.on.problem(event.error.message);
    }
  }
}

// A browser hides why a WebSocket was refused, so ask.
export async function health(token) {
  try {
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    return await (await fetch("health", { headers })).json();
  } catch {
    return null;
  }
}
