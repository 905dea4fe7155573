import { Call, health } from "./call.js";
import { Recording } from "./recording.js";
import { INSECURE, Sound, microphones } from "./sound.js";
import { Timeline, level } from "./timeline.js";

const STATUS = { silence: "Listening", speak: "Speaking, and listening", backchannel: "Listening" };
const element = (id) => document.getElementById(id);
const timeline = new Timeline(element("timeline"));
let current = null;

function show(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

function showMs(id, ms) {
  show(id, `${Math.round(ms)} ms`);
}

function complain(message) {
  show("problem", message);
  element("problem").hidden = !message;
}

function addLine(speaker, before = null) {
  const line = element("transcript").insertBefore(document.createElement("p"), before);
  line.append(Object.assign(document.createElement("b"), { textContent: speaker, className: speaker === "Model" ? "speak" : "you" }));
  line.dataset.speaker = speaker;
  return line;
}

function transcribe(speaker, text, before = null) {
  const log = element("transcript");
  const last = before ? before.previousSibling : log.lastChild;
  (last?.dataset.speaker === speaker ? last : addLine(speaker, before)).append(text);
  log.scrollTop = log.scrollHeight;
}

async function listMicrophones() {
  const chosen = element("microphone").value;
  const options = (await microphones()).map(({ label, deviceId }) => new Option(label, deviceId, false, deviceId === chosen));
  element("microphone").replaceChildren(...(options.length ? options : [new Option("The default one", "")]));
}

async function obstacle() {
  const state = await health(element("token").value);
  if (!state) return "The server does not answer. Check that it is running.";
  if (!state.authorized) {
    element("token-field").hidden = false;
    element("token").focus();
    return "This server needs its token. Enter it, and start again.";
  }
  if (state.status !== "ready") return `The server is ${state.status === "loading" ? "still loading" : "stopping"}. Try again shortly.`;
  return state.free_slots ? "" : "The server is busy with other callers. Try again shortly.";
}

class Conversation {
  sound = new Sound();
  recording = new Recording();
  userLevel = 0;
  delayMs = { network: 0, buffer: 0 };

  async begin() {
    const reason = await obstacle();
    if (reason) throw new Error(reason);
    show("status", "Waiting for the microphone");
    const lost = () => stop("The microphone was unplugged. Choose another, and start again.");
    await this.sound.open(element("microphone").value, (block) => this.onBlock(block), lost);
    await listMicrophones();
    if (current !== this) return;
    show("status", "Connecting");
    this.call = new Call(element("role").value.trim(), element("token").value, {
      started: () => {
        timeline.clear();
        element("transcript").replaceChildren();
      },
      audio: (samples) => {
        timeline.setModelLevel(level(samples));
        this.sound.play(samples);
      },
      tick: (event) => this.onTick(event),
      roundTrip: (ms) => showMs("round-trip", (this.delayMs.network = ms)),
      problem: complain,
      ended: async (why, hadStarted) => {
        stop(why || (hadStarted && "The connection was lost. Start again."));
        const origin = `The server refused this page. Start it with --allow-origin ${location.origin}`;
        if (!why && !hadStarted) complain((await obstacle()) || origin);
      },
    });
  }

  onBlock({ heard, played, bufferedMs }) {
    if (!this.call?.started) return;
    this.call.hear(heard);
    this.recording.add(played, heard);
    this.userLevel = Math.max(this.userLevel, level(heard));
    this.delayMs.buffer += (bufferedMs - this.delayMs.buffer) / 25;
  }

  onTick(event) {
    timeline.add(event, this.userLevel);
    this.userLevel = 0;
    show("status", STATUS[event.action]);
    showMs("buffer", Math.round(this.delayMs.buffer / 10) * 10);
    if (event.user_is_speaking && event.action !== "speak") this.spokeAt = event.time;
    if (event.user_is_speaking) this.reply = null;
    if (event.action === "speak" && event.text && this.spokeAt) {
      this.reply = addLine("Model"); // It begins before the words that it answers are recognised.
      showMs("gap", 1000 * (event.time - this.spokeAt) + this.delayMs.network + this.delayMs.buffer);
      this.spokeAt = null;
    }
    const speaker = event.overheard === event.user_text.trim() ? "Overheard" : "You";
    if (event.user_text) transcribe(speaker, event.user_text, this.reply);
    if (event.text) transcribe("Model", event.text);
  }

  end() {
    this.call?.close();
    this.sound.close();
    if (!this.recording.samples) return;
    URL.revokeObjectURL(element("download").href);
    Object.assign(element("download"), { href: URL.createObjectURL(this.recording.file), hidden: false });
  }
}

function setRunning(running) {
  show("talk", running ? "Stop" : "Start talking");
  show("status", running ? "Starting" : "Ready");
  element("talk").classList.toggle("on", running);
  element("role").disabled = running;
}

function start() {
  if (!navigator.mediaDevices) return complain(INSECURE);
  const conversation = (current = new Conversation());
  complain("");
  setRunning(true);
  conversation.begin().catch((error) => current === conversation && stop(error.message));
}

function stop(problem) {
  current?.end();
  current = null;
  setRunning(false);
  if (problem) complain(problem);
}

element("talk").onclick = () => (current ? stop() : start());
element("token").addEventListener("keydown", ({ key }) => key === "Enter" && !current && start());
element("microphone").onchange = ({ target }) => current?.sound.listenTo(target.value).catch((error) => complain(error.message));
if (navigator.mediaDevices) {
  navigator.mediaDevices.ondevicechange = listMicrophones;
  listMicrophones();
} else {
  complain(INSECURE);
}
