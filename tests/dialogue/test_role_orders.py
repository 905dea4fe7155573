from duplexlm.addressee.reader import TurnReader
from duplexlm.addressee.sentence import Order
from duplexlm.model.source import locate


def test_a_role_makes_it_patient_only_if_it_plainly_says_so():
    roles = {
        "Never interrupt the caller.": True,
        "Let the caller finish before you speak.": True,
        "Whatever is said, reply with a story that takes at least ten seconds to tell.": False,
        "Answer in at most two sentences.": False,
    }
    reader = TurnReader(locate("mini"))
    read = {role: Order.PATIENT in reader.sentences(role, is_role=True)[0].orders for role in roles}
    assert read == roles
