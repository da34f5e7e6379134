import pytest
from pynetdicom.dimse_messages import C_STORE_RSP
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode

from isowatch_services.listener.latency import stored_answer


@pytest.mark.parametrize(("sop_uid", "message_id"), [("1.2.3", 0), ("1.2.34", 65535)])
def test_the_answer_is_the_one_that_pynetdicom_would_write(sop_uid, message_id):
    answer, message = C_STORE(), C_STORE_RSP()
    answer.AffectedSOPClassUID, answer.AffectedSOPInstanceUID = "1.2.840.10008.5.1.4.1.1.2", sop_uid
    answer.MessageIDBeingRespondedTo, answer.Status = message_id, 0

    message.primitive_to_message(answer)

    assert stored_answer(answer) == encode(message.command_set, True, True)
