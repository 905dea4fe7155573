"""A restaurant's booking agent, with asyncio and typed tools.

python booking_agent.py             # through the microphone; wear headphones
python booking_agent.py IN OUT.wav  # from a recording of the caller
"""

import argparse
import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Literal

import numpy as np
import soundfile
import soxr

import duplexlm
from duplexlm import FRAME_SAMPLES, SAMPLE_RATE

Day = Literal["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
# Each frame of the caller, with a function that takes the agent's next frame.
Line = AsyncIterator[tuple[np.ndarray, Callable[[np.ndarray], object]]]

ROLE = "You take table bookings for a restaurant. Use the tools, then tell the caller the result."
SEATS = 20


class Diary:
    def __init__(self) -> None:
        self.bookings: list[tuple[Day, int]] = []

    async def free_seats(self, day: Day) -> str:
        """Look up how many seats are free on a day."""
        return f"{self._free(day)} seats are free on {day}."

    async def book_table(self, day: Day, people: int) -> str:
        """Book a table."""
        await asyncio.sleep(2)  # Where a real diary would be slow, the agent keeps talking.
        if not 0 < people <= self._free(day):
            return f"Not booked. {await self.free_seats(day)}"
        self.bookings.append((day, people))
        return f"Booked for {people} people on {day}."

    async def cancel_table(self, day: Day) -> str:
        """Cancel the booking on a day."""
        before, self.bookings = self.bookings, [b for b in self.bookings if b[0] != day]
        return "Cancelled." if before != self.bookings else f"There is no booking on {day}."

    def _free(self, day: Day) -> int:
        return SEATS - sum(people for booked, people in self.bookings if booked == day)


async def microphone() -> Line:
    import sounddevice  # A recording needs no PortAudio.

    with sounddevice.Stream(SAMPLE_RATE, channels=1, dtype="float32", latency=0.16) as card:
        while True:
            frame, _ = await asyncio.to_thread(card.read, FRAME_SAMPLES)
            yield frame, card.write


async def recording(source: str, destination: str, conversation: duplexlm.Conversation) -> Line:
    audio, rate = soundfile.read(source, dtype="float32", always_2d=True)
    audio = soxr.resample(audio.mean(axis=1), rate, SAMPLE_RATE)
    audio = np.pad(audio, (0, -len(audio) % FRAME_SAMPLES + 25 * FRAME_SAMPLES))
    silence = np.zeros(FRAME_SAMPLES, np.float32)
    reply = [silence]  # Each step returns the next frame.
    for frame in audio.reshape(-1, FRAME_SAMPLES):
        yield frame, reply.append
    while not conversation.idle:
        yield silence, reply.append
    soundfile.write(destination, np.concatenate(reply), SAMPLE_RATE)


async def take_call(model: duplexlm.Model, files: list[str]) -> Diary:
    diary = Diary()
    with model.conversation(
        instructions=ROLE,
        tools=[diary.free_seats, diary.book_table, diary.cancel_table],
        say=None if files else "Hello! When would you like to come, and with how many?",
        live=not files,
    ) as conversation:
        line = recording(files[0], files[1], conversation) if files else microphone()
        async for frame, play in line:
            sound, event = await conversation.astep(frame)
            play(sound)
            if event.user_text:
                print(f"\n[caller: {event.user_text.strip()}]")
            for call in event.tool_calls:
                print(f"\n[{call['name']}: {call.get('arguments', call.get('result'))}]")
            print(event.text, end="", flush=True)
    return diary


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--llm", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--llm-model")
    args = parser.parse_args()
    if len(args.files) not in (0, 2):
        parser.error("give both IN and OUT.wav, or neither")
    try:
        with (
            duplexlm.load(llm=args.llm, llm_model=args.llm_model) as model,
            suppress(KeyboardInterrupt),
        ):
            print(f"\nBookings: {asyncio.run(take_call(model, args.files)).bookings}")
    except (duplexlm.DuplexError, soundfile.SoundFileError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
