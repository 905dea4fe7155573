import { Call, health } from "./call.js";
import { Recording } from "./recording.js";
import { INSECURE, Sound, microphones } from "./sound.js";
import { Timeline, level } from "./timeline.js";
import { Transcript } from "./transcript.js";

const DIALS = ["patience", "rate"];
const FIGURES = ["gap", "answer", "round-trip", "buffer"];
const NOT_READY = { loading: "still loading", draining: "stopping" };
const WARNING_MS = 6000;
const element = (id) => document.getElementById(id);
const token = () => element("token").value.trim();
const timeline = new Timeline(element("timeline"));
const chosen = recall(); // Only what the user has set, so that the server's defaults stand.
let current = null;
let isUnsaved = false;
let warningTimer;

function recall() {
  try {
    return { ...JSON.parse(localStorage.duplexlm) };
  } catch {
    return {};
  }
}

function choose(name, value) {
  chosen[name] = value;
  try {
    localStorage.duplexlm = JSON.stringify(chosen);
  } catch {
    // The browser keeps nothing for this site, so the setting lasts until a reload.
  }
}

function dials() {
  const moved = DIALS.filter((name) => name in chosen).map((name) => [name, element(name).valueAsNumber]);
  return { ...Object.fromEntries(moved), voice: chosen.voice };
}

function listVoices({ voices = [], voice }) {
  element("voice-field").hidden = !voices.length;
  element("voice").replaceChildren(...voices.map((name) => new Option(name, name, false, name === voice)));
}

function show(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

function showMs(id, ms) {
  show(id, `${Math.round(ms)} ms`);
}

function showStatus(text, state = "off") {
  show("status", text);
  element("status").dataset.state = state;
}

function showSettings(isOpen) {
  document.body.classList.toggle("setting-up", isOpen);
  element("show-settings").ariaExpanded = isOpen;
  show("show-settings", isOpen ? "Done" : "Settings");
}

function complain(message) {
  clearTimeout(warningTimer);
  show("problem", message);
  element("problem").hidden = !message;
}

// For trouble that passes.
function warn(message) {
  complain(message);
  warningTimer = setTimeout(complain, WARNING_MS, "");
}

async function listMicrophones() {
  const options = (await microphones()).map(({ label, deviceId }) => new Option(label, deviceId, false, deviceId === chosen.microphone));
  element("microphone").replaceChildren(...(options.length ? options : [new Option("The default one", "")]));
}

async function obstacle() {
  const state = await health(token());
  if (!state) return "The server does not answer. Check that it is running.";
  if (!state.authorized) {
    element("token-field").hidden = false;
    element("token").focus();
    element("token").select();
    return token() ? "That token is wrong. Check it, and start again." : "This server needs its token. Enter it, and start again.";
  }
  if (state.status !== "ready") return `The server is ${NOT_READY[state.status] ?? "not ready"}. Try again shortly.`;
  return state.free_slots ? "" : "The server is busy with other callers. Try again shortly.";
}

class Conversation {
  sound = new Sound();
  recording = new Recording();
  requests = new Set();
  userLevel = 0;
  delayMs = { network: 0, buffer: 0 };

  // The user may stop it during any wait.
  async begin() {
    const reason = await obstacle();
    if (reason) throw new Error(reason);
    if (current !== this) return;
    showStatus("Waiting for the microphone");
    const lost = () => stop("The microphone was unplugged. Choose another, and start again.");
    await this.sound.open(chosen.microphone, (block) => this.onBlock(block), lost);
    await listMicrophones();
    if (current !== this) return;
    showStatus("Connecting");
    this.call = new Call(element("role").value.trim(), dials(), token(), {
      started: (inForce) => this.onStarted(inForce),
      updated: ({ rate }) => {
        if (rate) element("rate").value = rate; // The user can also ask for it aloud.
      },
      audio: (samples) => {
        timeline.setModelLevel(level(samples));
        this.sound.play(samples);
      },
      tick: (event) => this.onTick(event),
      roundTrip: (ms) => showMs("round-trip", (this.delayMs.network = ms)),
      missed: (seconds, why) => this.onMissed(seconds, why),
      stalled: (isStalled) => {
        showStatus("No answer from the server", "trouble");
        complain(isStalled ? "The server is not answering. Waiting for it …" : "");
      },
      problem: (message) => {
        warn(message);
        this.transcript?.note("Something failed here", "trouble");
      },
      ended: async (why, hadStarted) => {
        stop(why || (hadStarted && "The connection was lost. Start again."));
        if (why || hadStarted) return;
        const reason = await obstacle();
        if (!current) complain(reason || `The server refused this page. Start it with --allow-origin ${location.origin}`);
      },
    });
  }

  // Only now does the last call go, so that a start that fails loses nothing.
  onStarted(inForce) {
    this.transcript = new Transcript(element("transcript"));
    timeline.clear();
    for (const id of FIGURES) show(id, "–");
    URL.revokeObjectURL(element("download").href);
    element("download").removeAttribute("href");
    element("token-field").hidden = element("download").hidden = true;
    element("mute").hidden = isUnsaved = false;
    element("rate-field").hidden = !("rate" in inForce);
    listVoices(inForce);
    for (const name of DIALS) if (name in inForce && !(name in chosen)) element(name).value = inForce[name];
    this.call.adjust(dials()); // They may have moved while it connected.
    this.mute(false);
  }

  mute(isMuted) {
    this.isMuted = isMuted;
    show("mute", isMuted ? "Unmute" : "Mute");
  }

  onBlock({ heard, played, bufferedMs }) {
    if (current !== this || !this.call?.started) return;
    if (this.isMuted) heard.fill(0);
    this.call.hear(heard);
    this.recording.add(played, heard);
    this.userLevel = Math.max(this.userLevel, level(heard));
    this.delayMs.buffer += (bufferedMs - this.delayMs.buffer) / 25;
  }

  // Losses that follow each other count as one, which the transcript keeps.
  onMissed(seconds, why) {
    const now = performance.now();
    if (!(now - this.loss?.at < WARNING_MS)) this.loss = { seconds: 0, note: this.transcript.note("", "trouble") };
    Object.assign(this.loss, { at: now, seconds: this.loss.seconds + seconds });
    const length = `${this.loss.seconds.toFixed(this.loss.seconds < 10 ? 1 : 0)} s`;
    this.loss.note.textContent = `${length} not heard`;
    warn(`${why}, so ${length} of your audio was not heard.`);
  }

  onTick(event) {
    for (const { id, state } of event.requests) state === "sent" ? this.requests.add(id) : this.requests.delete(id);
    this.transcript.add(event);
    timeline.add(event, this.userLevel, this.requests.size + this.transcript.tools.size > 0);
    this.userLevel = 0;
    this.listening = event.settings?.listening ?? this.listening;
    if (event.text) this.source = event.source;
    if (event.delegate) this.source = null;
    showStatus(...this.status(event));
    showMs("buffer", Math.round(this.delayMs.buffer / 10) * 10);
    this.time(event);
  }

  status({ action }) {
    const [tool] = this.transcript.tools.values();
    if (tool) return [`Using ${tool.name}`, "working"];
    if (action === "speak" && this.requests.size && this.source !== "llm") return ["Thinking", "working"];
    if (action === "speak") return ["Speaking", "speaking"];
    if (this.isMuted) return ["Muted", "off"];
    return this.listening === "hold" ? ["On hold", "working"] : ["Listening", "listening"];
  }

  // From the user's last sound, as they hear it.
  time({ time, action, text, source, user_is_speaking }) {
    if (user_is_speaking && action !== "speak") this.spokeAt = { gap: time, answer: time };
    if (action !== "speak" || !text) return;
    if (this.spokeAt?.gap) show("answer", "–");
    for (const id of source === "llm" ? ["gap", "answer"] : ["gap"]) {
      if (!this.spokeAt?.[id]) continue;
      showMs(id, 1000 * (time - this.spokeAt[id]) + this.delayMs.network + this.delayMs.buffer);
      delete this.spokeAt[id];
    }
  }

  end() {
    this.call?.close();
    this.sound.close();
    this.transcript?.end();
    if (!this.recording.samples) return;
    Object.assign(element("download"), { href: URL.createObjectURL(this.recording.file), hidden: false });
    isUnsaved = true;
  }
}

function setRunning(running) {
  show("talk", running ? "Stop" : "Start talking");
  showStatus(running ? "Starting" : "Ready");
  element("talk").classList.toggle("on", running);
  element("role").disabled = running;
  element("mute").hidden = true;
}

function start() {
  if (!navigator.mediaDevices) return complain(INSECURE);
  const conversation = (current = new Conversation());
  complain("");
  showSettings(false);
  setRunning(true);
  conversation.begin().catch((error) => current === conversation && stop(error.message));
}

function stop(problem) {
  current?.end();
  current = null;
  setRunning(false);
  complain(problem || "");
}

// The second click of a double click would undo the first.
element("talk").onclick = ({ detail }) => detail > 1 || (current ? stop() : start());
element("mute").onclick = () => current.mute(!current.isMuted);
element("download").onclick = () => void (isUnsaved = false);
element("show-settings").onclick = () => showSettings(!document.body.classList.contains("setting-up"));
element("token").addEventListener("keydown", ({ key }) => key === "Enter" && !current && start());
element("role").value = chosen.role ?? "";
element("role").oninput = ({ target }) => choose("role", target.value);
element("microphone").onchange = ({ target }) => {
  choose("microphone", target.value);
  if (current?.call) current.sound.listenTo(target.value).catch((error) => warn(error.message));
};
element("voice").onchange = ({ target }) => {
  choose("voice", target.value);
  current?.call?.adjust(dials());
};
for (const name of DIALS) {
  if (name in chosen) element(name).value = chosen[name];
  element(name).onchange = ({ target }) => {
    choose(name, target.valueAsNumber);
    current?.call?.adjust(dials());
  };
}
addEventListener("beforeunload", (event) => (isUnsaved || current?.recording.samples) && event.preventDefault());
if (navigator.mediaDevices) {
  navigator.mediaDevices.ondevicechange = listMicrophones;
  listMicrophones();
} else {
  complain(INSECURE);
}
