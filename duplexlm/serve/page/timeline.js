// Two lanes that scroll left, with one bar for each 80 ms.
const TICK_MS = 80;
const BAR = 7;
const KEPT = 400;
const LABEL_WIDTH = 56;
const ROWS = 2; // of words, so that fast speech does not overlap

export function level(samples) {
  const power = samples.reduce((sum, x) => sum + x * x, 0) / samples.length / 32768 ** 2;
  return Math.max(0, Math.min(1, (10 * Math.log10(power + 1e-9) + 55) / 45));
}

export class Timeline {
  constructor(canvas) {
    this.canvas = canvas;
    this.clear();
    new ResizeObserver(() => this.draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.draw();
  }

  clear() {
    this.ticks = [];
    this.asking = new Set();
    this.draw();
  }

  add(event, userLevel) {
    for (const { id, state } of event.requests) state === "sent" ? this.asking.add(id) : this.asking.delete(id);
    const asks = this.asking.size > 0 || event.delegate;
    this.ticks = [...this.ticks.slice(-KEPT), { ...event, userLevel, modelLevel: 0, asks, userWords: [] }];
    if (event.user_text) this.spreadOverSpeech(event.user_text.trim().split(/\s+/));
    requestAnimationFrame(() => this.draw());
  }

  setModelLevel(value) {
    if (this.ticks.length) this.ticks.at(-1).modelLevel = value;
  }

  // Recognised words come late and with no times.
  spreadOverSpeech(words) {
    const spoken = this.ticks.filter((tick) => tick.user_is_speaking && !tick.hasWords);
    const places = spoken.length ? spoken : this.ticks.slice(-1);
    words.forEach((word, n) => places[Math.floor((n * places.length) / words.length)].userWords.push(word));
    for (const tick of spoken) tick.hasWords = true;
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = this.canvas.getContext("2d");
    const style = getComputedStyle(this.canvas);
    const use = (name) => (pen.fillStyle = style.getPropertyValue(`--${name}`));
    const lane = height / 2;
    const nextFree = [Array(ROWS).fill(-Infinity), Array(ROWS).fill(-Infinity)];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "13px system-ui, sans-serif";

    const bar = (side, x, value) => {
      const size = 2 + value * (lane - 64);
      pen.fillRect(x, side * lane + (lane - 34) / 2 - size / 2, BAR - 2, size);
    };
    const write = (side, x, text) => {
      const free = nextFree[side];
      const row = free[0] <= x ? 0 : free.indexOf(Math.min(...free));
      const left = Math.max(x, free[row]);
      pen.fillText(text, left, (side + 1) * lane - 24 + 15 * row);
      free[row] = left + pen.measureText(text).width + 4;
    };

    this.ticks.forEach((tick, n) => {
      const x = width - 24 - (this.ticks.length - n) * BAR;
      if (Math.round((tick.time * 1000) / TICK_MS) % 25 === 0) {
        use("rule");
        pen.fillRect(x, 0, 1, height);
      }
      use(tick.user_is_speaking ? "you" : "rule");
      bar(0, x, tick.userLevel);
      use(tick.action === "silence" ? "rule" : tick.action);
      bar(1, x, tick.modelLevel);
      use("delegation");
      if (tick.asks) pen.fillRect(x, lane + 3, BAR, 5);
      if (tick.delegate) pen.fillText("◆ LLM", x - 5, lane - 1);
      use("ink");
      if (tick.userWords.length) write(0, x, tick.userWords.join(" "));
      if (tick.text) write(1, x, tick.text.trim());
    });

    use("card");
    pen.fillRect(0, 0, LABEL_WIDTH, height);
    use("rule");
    pen.fillRect(0, lane, width, 1);
    use("faint");
    ["You", "Model"].forEach((name, side) => pen.fillText(name, 10, side * lane + (lane - 34) / 2 + 4));
  }
}
