// A stereo WAV file: the model on the left, the user on the right.
const RATE = 24000;
const LONGEST_S = 30 * 60;

export class Recording {
  blocks = [];
  samples = 0;

  add(played, heard) {
    if (this.samples >= LONGEST_S * RATE) return;
    this.blocks.push(Int16Array.from({ length: 2 * heard.length }, (_, n) => (n % 2 ? heard : played)[n >> 1]));
    this.samples += heard.length;
  }

  get file() {
    const bytes = 4 * this.samples;
    const words = (...values) => Uint32Array.from(values);
    const halves = (...values) => Uint16Array.from(values);
    const format = [words(16), halves(1, 2), words(RATE, 4 * RATE), halves(4, 16)];
    return new Blob(["RIFF", words(36 + bytes), "WAVEfmt ", ...format, "data", words(bytes), ...this.blocks], { type: "audio/wav" });
  }
}
