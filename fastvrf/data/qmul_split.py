"""The QMUL subjects with which Deep Kernel Transfer was trained and tested."""

_NAMES = {
    "train": """
        AdamB CarlaB ColinP DanJ DennisP DennisPNoGlasses DerekC GrahamW HeatherL Jack JamieS John
        KateS KatherineW KeithC KrystynaN PaulV RichardH SeanG SeanGNoGlasses SimonB SueW TomK
        YongminY
    """,
    "test": "AndreeaV RichardB SarahL TasosH YogeshR",
}
SUBJECTS = {split: [f"{name}Grey" for name in names.split()] for split, names in _NAMES.items()}
