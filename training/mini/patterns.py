"""More ways to say each kind of small talk. Model-written; `(a|b|)` is a choice."""

import random
import re

_POLITELY = "(||||please|just|can you|could you|would you|can you please|you can|no|sorry|hey)"
_NOW = "(||||please|now|thanks|for now|for a (second|moment|bit|minute|while))"
_TALKING = "(talking|speaking|reading|explaining)"
_IT = "(that|that|it|this|the last (part|thing|sentence|one)|your answer|what you (just |)said)"
_AGAIN = "(again|again|once more|once again|one more time|another time)"
_SORRY = "(|||sorry|i'm sorry|excuse me|wait|huh|pardon)"
_FRIEND = "(|||||there|again|friend|my friend|mate|buddy|computer|assistant)"
_HELLO = f"(hi|hello|hey|heya|yo|howdy|(good|good|) (morning|afternoon|evening|day)) {_FRIEND}"
_TALK = "(speak|speak|talk|talk|go|read|say (it|that|things)|explain (it|that))"
_A_BIT = "(||||a (bit|little|little bit|lot|touch)|slightly|much|even)"
_PACE = "(speed|speed|pace|rate|tempo)"
_PLEASE = "(||||please|please|for me|thanks|from now on)"


def _speed(comparative: str, adverb: str, verb: str, change: str, wrong: str) -> list[str]:
    return [
        f"{_POLITELY} {_TALK} {_A_BIT} {comparative} {_PLEASE}",
        f"(i (want|need|would like) you to|would you be able to|try to|you should) {_TALK} "
        f"{_A_BIT} ({comparative}|{adverb}) {_PLEASE}",
        f"{_POLITELY} {verb} {_A_BIT} {_PLEASE}",
        f"{_A_BIT} {comparative} {_PLEASE}",
        f"{_POLITELY} {change} (your|your|the) ((|speaking|talking|speech|voice) {_PACE}|"
        f"{_PACE} of your (voice|speech)) {_PLEASE}",
        f"{_SORRY} (you (speak|talk)|(you're|you are) (speaking|talking|going)|that (is|was)|"
        f"your voice is) (|a bit|way|much|far) too {wrong} (||for me|{verb}|please {verb})",
        f"(|please|sorry) (don't|do not|could you not) {_TALK} so {wrong} {_PLEASE}",
    ]


# About speed, but not the agent's: they are for the LLM.
OTHER_SPEEDS = [
    "(how (do|can) i|help me|i want to|i need to|why can't i|should i|teach me to) "
    "(run|read|type|walk|eat|drive|learn|swim|speak|talk|breathe|fall asleep) "
    "(faster|slower|more (slowly|quickly)|normally)",
    "(why is|i think|is|help) (my|the|this) (internet|laptop|phone|train|traffic|clock|pulse|wifi) "
    "(is|so|too|running|getting) (slow|fast|slower|faster)",
    "(|can you|how do i|please) (slow down|speed up) (my|the|a) "
    "(computer|music|song|video|fan|delivery|order|refund|breathing|browser|process)",
    "(which|what) (is|one is|way is|route is) (faster|slower|quicker) (|the bus or the train)",
    "what is (the|a) (normal|usual|average|top) (speed|pace|rate) (of|for) "
    "(a (car|runner|train)|light|sound|walking|speech)",
    "(he|she|my (son|teacher|boss|friend)) (talks|speaks|drives|walks|is) (too|so|very) "
    "(fast|slow|slowly|quickly)",
]

PATTERNS = {
    "hello": [
        _HELLO,
        f"(|{_HELLO}) (|it's) (nice|good|great|lovely|glad|happy|a pleasure) to "
        "(meet|see|talk to|speak with|hear) you (||again|today)",
        f"(|{_HELLO}) (is|) (anyone|anybody|someone|somebody) (there|here|listening|around)",
    ],
    "greeting": [
        f"(|{_HELLO}) how (are you|have you been|are things|is life|is your (day|morning|week)|"
        "was your (day|weekend)|do you do|are you (doing|feeling|getting on)) (||today|lately)",
        f"(|{_HELLO}) (what's (up|going on|happening)|how's (life|things|everything|it going)|"
        "(i|) hope (you are|you're|all is) (well|good|doing well)|long time no see|you all right)",
    ],
    "thank_you": [
        "(|||perfect|excellent|wonderful|fantastic|awesome|super|nice|good) (thanks|thank you) "
        "(||very much|a bunch|a million|kindly|again|anyway|for (that|everything|your (help|time)|"
        "helping me|the (help|answer|information)))",
        "(that's|that is|that was|you are|you're|you were|you have been|how) (|very|really|so|most)"
        " (kind|helpful|useful|kind of you|nice of you|a (big|huge|real) help) (||thank you)",
        "(i (|really) appreciate (it|that|your help)|(much|greatly) appreciated|"
        "i'm (so|) grateful)",
    ],
    "goodbye": [
        "(see|talk to|speak to|chat with) you (later|soon|tomorrow|next time|around) (||bye)",
        "(have a (good|nice|great|wonderful|lovely) (one|day|night|weekend|afternoon)|"
        "enjoy your (day|evening)|take it easy|farewell|so long|until next time) (||bye|goodbye)",
        "(i (have|need|got) to|i must|i'd better|i'll|time to) (go|run|leave|be going|hang up) "
        "(|now) (|bye|goodbye|thanks)",
        f"(bye|goodbye|bye bye) (for now|then|now|{_FRIEND})",
    ],
    "repeat": [
        f"{_SORRY} (|please|can you|could you|would you) ((say|tell me|read|go over|give me) {_IT} "
        f"{_AGAIN}|repeat ({_IT}|yourself) (||{_AGAIN})) (||please)",
        f"{_SORRY} (can|could|may) i (hear|have|get) {_IT} {_AGAIN} (||please)",
        f"{_SORRY} i ((didn't|did not|couldn't|can't) (||quite) (hear|catch|get)|missed) "
        f"(you|{_IT})",
        f"{_SORRY} (what (was {_IT}|did you (just|) say)|i lost you (|there)|"
        "you (cut out|broke up))",
    ],
    "resume": [
        "(|||sorry|yes|yeah|so|now|good) (||please|just|you can|you may|can you|could you|let's) "
        f"(go on|carry on|continue|keep going|keep {_TALKING}|resume|go ahead) "
        "(||||then|now|please|again|with (it|that|your answer|what you were saying)|"
        "(the|your) (answer|story)|from where you (stopped|were|left off)|i'm (ready|back))",
        "(|sorry|so|please) ((tell me|give me|let's hear|read) the rest|finish (it|your sentence)|"
        "(what|you) were (you|) saying|where were (we|you)|don't stop|pick up where you left off)",
    ],
    "stop": [
        f"{_POLITELY} (stop|stop|stop {_TALKING}|stop (it|that|there|here)|quit {_TALKING}|pause|"
        f"be (quiet|silent)|shut up|hush|hold (on|it|up)|wait) {_NOW}",
        "(|no|fine|thanks) (that's enough|that is enough|enough|enough of that|that will do|"
        "that'll do|no more|i've had enough|i (don't|do not) (want|need) to hear "
        "(this|that|it|any more|the rest)) (|||now|please|thanks|stop)",
        "(wait|hold on|hang on) (a|one|just a) (second|sec|moment|minute) (||please)",
    ],
    "slower": _speed(
        "(slower|more slowly)", "slowly", "slow (|it|your speech) down", "(lower|reduce|decrease)",
        "(fast|fast|quickly)",
    ),
    "faster": _speed(
        "(faster|faster|quicker|more quickly)", "(quickly|fast)", "speed (|it|your speech) up",
        "(raise|increase|pick up)", "(slow|slowly)",
    ),
    "usual_speed": [
        f"{_POLITELY} {_TALK} (normally|at (|a|your|the) (normal|usual|regular) {_PACE}) "
        f"(|again) {_PLEASE}",
        f"{_POLITELY} (|go back to|back to|return to|use|reset to) (|your|the) "
        f"(normal|usual|regular|default|original) (|speaking) {_PACE} {_PLEASE}",
    ],
}  # fmt: skip

_INNERMOST_CHOICE = re.compile(r"\(([^()]*)\)")


def vary(patterns: list[str], rng: random.Random) -> str:
    text = rng.choice(patterns)
    while "(" in text:
        text = _INNERMOST_CHOICE.sub(lambda choice: rng.choice(choice[1].split("|")), text)
    return " ".join(text.split())
