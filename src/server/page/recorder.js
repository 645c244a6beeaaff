// Records from the microphone. The result is WAV, since the browser's own formats would need ffmpeg on the server.

const RATE = 16000;

function toWav(samples) {
  const ascii = (text) => new TextEncoder().encode(text);
  const size = samples.byteLength;
  const [float, channels, frameBytes, bits] = [3, 1, 4, 32];
  const format = [Uint32Array.of(16), Uint16Array.of(float, channels), Uint32Array.of(RATE, RATE * frameBytes)];
  const head = [ascii("RIFF"), Uint32Array.of(36 + size), ascii("WAVEfmt "), ...format, Uint16Array.of(frameBytes, bits)];
  return new File([...head, ascii("data"), Uint32Array.of(size), samples], "Recording", { type: "audio/wav" });
}

// Its finish() gives the file.
export async function startRecording() {
  const stream = await navigator.mediaDevices.getUserMedia({ audio: { channelCount: 1 } });
  const recorder = new MediaRecorder(stream);
  const recorded = new Promise((resolve) => recorder.addEventListener("dataavailable", (event) => resolve(event.data)));
  recorder.start();
  return {
    async finish() {
      recorder.stop();
      for (const track of stream.getTracks()) track.stop();
      const sound = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(await (await recorded).arrayBuffer());
      return toWav(sound.getChannelData(0));
    },
  };
}
