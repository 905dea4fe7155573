// The microphone and the speaker.
const CUTOFF_HZ = 10000;
const REFUSALS = {
  NotAllowedError: "The microphone was refused. Allow it for this site, beside the address bar, and start again.",
  NotFoundError: "No microphone was found. Plug one in and start again.",
  OverconstrainedError: "That microphone is gone. Choose another.",
  NotReadableError: "The microphone could not be opened. Close other programs that use it, and start again.",
};

export const INSECURE =
  "Browsers give the microphone only to pages on HTTPS or localhost. Open this page through localhost, " +
  "or start the server with --tls-cert and --tls-key.";

export async function microphones() {
  const devices = await navigator.mediaDevices.enumerateDevices();
  return devices.filter((device) => device.kind === "audioinput" && device.deviceId);
}

export class Sound {
  // Made in the click itself, since phones start audio at no other time.
  context = new AudioContext({ latencyHint: "interactive" });

  async open(deviceId, onBlock, onLost) {
    this.onLost = onLost;
    await this.context.audioWorklet.addModule("worklet.js");
    this.node = new AudioWorkletNode(this.context, "duplex", { channelCount: 1, channelCountMode: "explicit", outputChannelCount: [1] });
    this.node.port.onmessage = ({ data }) => onBlock(data);
    this.input = this.lowPass(this.node);
    this.node.connect(this.lowPass(this.context.destination));
    // One that was remembered may be gone.
    await this.listenTo(deviceId).catch((error) => {
      if (error.cause?.name !== "OverconstrainedError") throw error;
      return this.listenTo("");
    });
    await this.context.resume();
  }

  async listenTo(deviceId) {
    const audio = { echoCancellation: true, channelCount: 1, ...(deviceId && { deviceId: { exact: deviceId } }) };
    const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
      throw new Error(REFUSALS[error.name] ?? `The microphone could not be opened: ${error.message}`, { cause: error });
    });
    this.releaseMicrophone();
    this.stream = stream;
    if (this.closed) return this.releaseMicrophone();
    stream.getAudioTracks()[0].onended = this.onLost;
    this.source = this.context.createMediaStreamSource(stream);
    this.source.connect(this.input);
  }

  play(samples) {
    this.node.port.postMessage(samples);
  }

  close() {
    this.closed = true;
    this.releaseMicrophone();
    this.context.close();
  }

  releaseMicrophone() {
    this.source?.disconnect();
    this.stream?.getTracks().forEach((track) => track.stop());
  }

  // The worklet only interpolates, so what would alias is removed on both sides of it.
  lowPass(destination) {
    const frequency = Math.min(CUTOFF_HZ, this.context.sampleRate * 0.45);
    const [first, second] = [-5.3, 2.3].map((Q) => new BiquadFilterNode(this.context, { frequency, Q }));
    first.connect(second).connect(destination);
    return first;
  }
}
