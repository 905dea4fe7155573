// Both voices' levels, scrolling left with one bar for each 80 ms.
const BAR = 5;
const KEPT = 400;
const LABEL_WIDTH = 56;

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
    this.draw();
  }

  // `isWaiting` is for the LLM or a tool.
  add({ action, user_is_speaking, interruption }, userLevel, isWaiting) {
    const tick = { action, user_is_speaking, interruption, userLevel, modelLevel: 0, isWaiting };
    this.ticks = [...this.ticks.slice(-KEPT), tick];
    this.frame ||= requestAnimationFrame(() => this.draw());
  }

  setModelLevel(value) {
    if (this.ticks.length) this.ticks.at(-1).modelLevel = value;
  }

  draw() {
    this.frame = 0;
    const { clientWidth: width, clientHeight: height } = this.canvas;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = this.canvas.getContext("2d");
    const style = getComputedStyle(this.canvas);
    const use = (name) => (pen.fillStyle = style.getPropertyValue(`--${name}`));
    const lane = height / 2;
    const bar = (side, x, value) => {
      const size = 2 + value * (lane - 10);
      pen.fillRect(x, (side + 0.5) * lane - size / 2, BAR - 2, size);
    };
    pen.scale(devicePixelRatio, devicePixelRatio);

    this.ticks.forEach((tick, n) => {
      const x = width - 12 - (this.ticks.length - n) * BAR;
      if (x < LABEL_WIDTH) return;
      use(tick.user_is_speaking ? "you" : "rule");
      bar(0, x, tick.userLevel);
      use(tick.action === "silence" ? "rule" : tick.action);
      bar(1, x, tick.modelLevel);
      use("delegation");
      if (tick.isWaiting) pen.fillRect(x, lane - 1, BAR, 3);
      use("alarm");
      if (tick.interruption) pen.fillRect(x, lane + 2, 2, lane - 4);
    });

    pen.font = "600 12px system-ui, sans-serif";
    pen.textBaseline = "middle";
    use("you");
    pen.fillText("You", 12, lane / 2);
    use("speak");
    pen.fillText("Model", 12, 1.5 * lane);
  }
}
