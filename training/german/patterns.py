"""More ways to say things in German. Model-written; `(a|b|)` is a choice."""

_BITTE = "(|||bitte|mal|bitte mal|doch)"
_CAN = "(kannst du|können sie|könntest du|könnten sie|würdest du)"
_IT = "(das|das|es|den letzten satz|die antwort)"
_AGAIN = "(noch mal|nochmal|noch einmal)"
_SORRY = "(|||entschuldigung|sorry|verzeihung|hä|wie bitte)"
_HELLO = "(hallo|hi|hey|moin|servus|grüezi|(schönen guten|guten|guten) (morgen|tag|abend))"

PATTERNS = {
    "hello": [
        f"{_HELLO} (||||zusammen|du|computer|mein freund)",
        f"(|{_HELLO}) (schön|nett|freut mich) (dich|sie) (zu hören|zu sprechen|kennenzulernen)",
        f"(|{_HELLO}) (ist da jemand|bist du da|sind sie (|noch) da|hört mich jemand)",
    ],
    "greeting": [
        f"(|{_HELLO}) wie (geht's|gehts|geht es) (|dir|ihnen) (||denn|heute|so)",
        f"(|{_HELLO}) (wie läuft's|wie war dein tag|was gibt's neues|geht es (dir|ihnen) gut)",
    ],
    "thank_you": [
        "(|||super|prima|perfekt|toll|wunderbar) (danke|vielen dank|danke schön|herzlichen dank) "
        "(|||dir|ihnen|dafür|für ((die|deine|ihre) hilfe|alles|die auskunft|die antwort))",
        "das (ist|war) (|sehr|wirklich) (nett|lieb|hilfreich|freundlich) (||von (dir|ihnen)|danke)",
    ],
    "goodbye": [
        "bis (bald|später|morgen|dann|zum nächsten mal) (||tschüss)",
        "(|einen) schönen (tag|abend|feierabend) (|noch) (||tschüss|auf wiederhören)",
        "ich muss (|jetzt) (los|gehen|auflegen|schluss machen) (|tschüss|danke)",
        "(|danke) (tschüss|tschau|auf wiedersehen|wiederhören|das (war's|wäre alles) (|für heute))",
    ],
    "repeat": [
        f"{_SORRY} {_CAN} {_IT} {_BITTE} ({_AGAIN} sagen|wiederholen|{_AGAIN} wiederholen)",
        f"{_SORRY} (sag|sagen sie|wiederhole|wiederholen sie) {_IT} (|bitte) {_AGAIN}",
        f"{_SORRY} ich (habe|hab) (dich|sie|{_IT}) (|leider|akustisch) nicht (verstanden|gehört)",
        f"{_SORRY} was (hast du|haben sie) (|gerade|eben) gesagt",
    ],
    "resume": [
        f"(|||sorry|ja|gut) (mach|machen sie|sprich|sprechen sie|erzähl|lies) {_BITTE} weiter",
        "(du kannst|sie können|du darfst) (|jetzt) (weitermachen|weiterreden|fortfahren)",
        "(wo waren wir|wo warst du stehen geblieben|(erzähl|sag) mir den rest|bitte fortfahren)",
    ],
    "stop": [
        f"(|||nein|bitte|hey) (stopp|stop|halt|warte|(hör|hören sie) {_BITTE} auf (||zu reden)) "
        "(|||bitte|jetzt|danke|kurz)",
        f"{_CAN} {_BITTE} (aufhören|still sein|ruhig sein|kurz warten)",
        "(|nein|danke) (das reicht|es reicht|das genügt|das will ich nicht hören) (||jetzt|danke)",
    ],
}

_PLACE = (
    "(berlin|hamburg|münchen|köln|wien|zürich|paris|rom|spanien|frankreich|japan|kanada|afrika|"
    "deutschland|österreich|der schweiz|italien|brasilien)"
)
_THING = (
    "(der mond|die sonne|ein elefant|der rhein|die erde|ein flugzeug|der eiffelturm|ein gewitter|"
    "das internet|eine batterie|ein vulkan|die zugspitze|ein blauwal|der regenbogen|ein motor)"
)
_WHEN = (
    "(heute|morgen|übermorgen|am (montag|mittwoch|freitag|wochenende)|nächste woche|um acht uhr)"
)
_GOODS = (
    "(einen tisch|ein zimmer|einen termin|eine fahrkarte|einen flug|ein taxi|eine pizza|"
    "einen kaffee|eine neue karte|zwei plätze)"
)
_MINE = (
    "(mein (handy|auto|drucker|paket|konto|computer|fahrrad)|meine (karte|heizung|bestellung|uhr))"
)
QUESTIONS = [
    f"wie (groß|schwer|alt|schnell|hoch|weit weg|heiß) ist {_THING}",
    f"(wie funktioniert|wie entsteht|woraus besteht|was ist eigentlich) {_THING}",
    f"(was ist die hauptstadt von|wie viele menschen leben in|wie spät ist es in) {_PLACE}",
    f"wie (wird das wetter|ist der verkehr) {_WHEN} in {_PLACE}",
    f"(wann fährt der nächste zug|wie komme ich|was kostet ein flug|wie weit ist es) nach {_PLACE}",
    "wer hat (das telefon|den buchdruck|die glühbirne|das auto|den computer) erfunden",
    "warum (ist der himmel blau|ist das meer salzig|schlafen wir|schnurren katzen|rostet eisen)",
    "wie (koche|mache|backe) ich (reis|einen kuchen|brot|eine suppe|nudeln|pfannkuchen)",
    f"{_CAN} mir (|bitte) ({_GOODS} (buchen|bestellen)|etwas über {_PLACE} erzählen|helfen)",
    f"(wie geht|was bedeutet|wie schreibt man|was heißt) das (|wort) (auf englisch|genau|{_WHEN})",
]
STATEMENTS = [
    f"ich (möchte|brauche|hätte gern|suche) (|{_WHEN}) {_GOODS} (|in {_PLACE})",
    f"{_MINE} (funktioniert nicht mehr|ist kaputt|ist weg|macht seit gestern probleme)",
    f"(ich fahre|wir fliegen|meine schwester zieht) {_WHEN} nach {_PLACE}",
    f"(ich war|wir waren) (gestern|letztes jahr|im sommer|noch nie) in {_PLACE}",
    "(erzähl|erzählen sie|sag) mir (einen witz|eine geschichte|etwas neues|die uhrzeit)",
    "(ich habe|wir haben) (gestern|heute) (schlecht geschlafen|viel gearbeitet|einen film gesehen)",
    "(der tag|das essen|der urlaub|die reise|das wetter) war (|sehr|nicht so) (gut|schön|lang)",
    "(mir geht es|es geht mir) (|heute) (schlecht|nicht gut|schon besser)",
]
