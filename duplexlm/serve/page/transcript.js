// The conversation as text. Words are recognised late, so a turn gets its place when it begins.
const SHOWN_AFTER_TICKS = 3; // of speech, so that a click shows nothing
const GIVEN_UP_AFTER_S = 4; // A sound that has no words by then had none.
const DOTS = " …";
const SETTINGS = {
  listening: (how) => ({ hold: "On hold until you speak to it", patient: "Waiting out your pauses", normal: "Listening as usual" })[how],
  backchannels: (on) => (on ? "It may say “mm-hmm”" : "It will not say “mm-hmm”"),
  speak_up: (on) => (on ? "It will cut in when that is needed" : "It will no longer cut in"),
  name: (name) => (name ? `It answers only to “${name}”` : "It answers everyone"),
};

function make(tag, className = "", textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

export class Transcript {
  tools = new Map(); // the notes of those that are running, by id
  awaited = []; // the user's turns with speech that has no words yet
  turn = null;
  reply = null;

  constructor(log) {
    this.log = log;
    log.replaceChildren();
  }

  add(event) {
    this.addUser(event);
    this.addModel(event);
    for (const call of event.tool_calls) this.addTool(call);
    for (const [name, value] of Object.entries(event.settings ?? {})) {
      if (SETTINGS[name]) this.note(SETTINGS[name](value));
      this.turn = null; // What is said next goes below the note.
    }
  }

  note(text, state = "") {
    const note = make("p", "note", text);
    note.dataset.state = state;
    return this.log.appendChild(note);
  }

  end() {
    for (const turn of this.awaited) if (turn.partial.textContent === DOTS) this.giveUp(turn);
    for (const { name, note } of this.tools.values()) this.settle(note, `The call ended during ${name}`, "");
  }

  bubble(kind, speaker) {
    const [line, label, words] = [make("p", kind), make("b", "", speaker), make("span", "words")];
    line.append(label, words);
    return { line: this.log.appendChild(line), label, words };
  }

  openTurn(time) {
    if (!this.turn) {
      this.turn = { ...this.bubble("user", "You"), partial: make("span", "partial"), ticks: 0 };
      this.turn.line.append(this.turn.partial);
      this.turn.line.hidden = true;
    }
    if (!this.awaited.includes(this.turn)) this.awaited.push(this.turn);
    return Object.assign(this.turn, { time });
  }

  addUser({ time, user_is_speaking, user_partial, user_text, overheard }) {
    if (user_is_speaking) {
      const turn = this.openTurn(time);
      turn.partial.textContent ||= DOTS;
      if (++turn.ticks >= SHOWN_AFTER_TICKS) turn.line.hidden = false;
    }
    if (user_text) {
      if (!this.awaited.length) this.openTurn(time);
      let turn = this.awaited.shift();
      const isOverheard = overheard === user_text.trim();
      turn.partial.textContent = "";
      if (turn.words.textContent && isOverheard) turn = this.bubble("user", "You");
      turn.words.append(user_text);
      turn.line.hidden = false;
      if (isOverheard) {
        turn.line.classList.add("overheard");
        turn.label.textContent = "Overheard";
        this.turn = null;
      }
    } else if (user_partial && this.awaited.length) {
      const { partial, line } = this.awaited.at(-1);
      partial.textContent = ` ${user_partial.trim()}`;
      line.hidden = false;
    }
    while (time - this.awaited[0]?.time > GIVEN_UP_AFTER_S) this.giveUp(this.awaited.shift());
  }

  giveUp(turn) {
    turn.partial.textContent = "";
    if (turn.words.textContent) return;
    turn.line.remove();
    if (this.turn === turn) this.turn = null;
  }

  addModel({ action, text, interruption }) {
    if (text && action === "backchannel") this.bubble("model backchannel", "Model").words.append(text);
    else if (text) {
      if (!this.reply) this.turn = null;
      this.lastReply = this.reply ??= this.bubble("model", "Model");
      this.reply.words.append(text);
    }
    if (interruption && this.lastReply) {
      const unheard = interruption.unheard.split(/\s+/).filter(Boolean);
      this.lastReply.line.append(" ", make("del", "", unheard.slice(0, 8).join(" ") + (unheard.length > 8 ? " …" : "")));
      this.lastReply.line.append(make("small", "", "Interrupted"));
      this.lastReply = null;
    }
    if (action !== "speak" || interruption) this.reply = null;
  }

  addTool({ id, name, state }) {
    const note = this.tools.get(id)?.note ?? this.note("");
    this.reply = null; // The answer goes below the note.
    this.tools.delete(id);
    if (state === "started") this.tools.set(id, { name, note });
    const [text, look] = { started: [`Using ${name} …`, "working"], failed: [`${name} failed`, "trouble"] }[state] ?? [`Used ${name}`, ""];
    this.settle(note, text, look);
  }

  settle(note, text, state) {
    note.textContent = text;
    note.dataset.state = state;
  }
}
