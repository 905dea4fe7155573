// Both directions on one 24 kHz clock, whatever rate the device runs at.
const RATE = 24000;
const BLOCK = 480;
const CUSHION = 480; // samples of silence after running dry, which absorb the next delay

class Duplex extends AudioWorkletProcessor {
  queue = [];
  position = 0;
  phase = 0;
  lastInput = 0;
  playing = [0, 0];
  heard = new Int16Array(BLOCK);
  played = new Int16Array(BLOCK);
  filled = 0;

  constructor() {
    super();
    this.port.onmessage = ({ data }) => {
      if (!this.queue.length) this.queue.push(new Int16Array(CUSHION));
      // Delay that has built up is shed while the model is silent.
      if (this.buffered <= data.length || data.some(Boolean)) this.queue.push(data);
    };
  }

  get buffered() {
    return this.queue.reduce((sum, frame) => sum + frame.length, -this.position);
  }

  nextSample() {
    if (!this.queue.length) return 0;
    const sample = this.queue[0][this.position++];
    if (this.position === this.queue[0].length) {
      this.queue.shift();
      this.position = 0;
    }
    return sample;
  }

  exchange(input) {
    this.playing = [this.playing[1], this.nextSample()];
    this.heard[this.filled] = Math.max(-1, Math.min(1, input)) * 32767;
    this.played[this.filled] = this.playing[1];
    if (++this.filled < BLOCK) return;
    this.port.postMessage({ heard: this.heard, played: this.played, bufferedMs: (1000 * this.buffered) / RATE });
    this.filled = 0;
  }

  process([[input]], [[output]]) {
    const step = RATE / sampleRate;
    for (let n = 0; n < output.length; n++) {
      const sample = input?.[n] ?? 0;
      for (this.phase += step; this.phase >= 1; ) {
        this.phase -= 1;
        this.exchange(sample + ((this.lastInput - sample) * this.phase) / step);
      }
      const [earlier, later] = this.playing;
      output[n] = (earlier + (later - earlier) * this.phase) / 32768;
      this.lastInput = sample;
    }
    return true;
  }
}

registerProcessor("duplex", Duplex);
