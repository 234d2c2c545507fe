import pytest

from retina_screening.db.transactions import clinic_transaction, require_clinic_lock


def test_require_clinic_lock_accepts_only_open_transaction_of_same_clinic(context):
    with clinic_transaction(context.database, 1) as session:
        require_clinic_lock(session, 1)
        with pytest.raises(RuntimeError, match="clinic_id=2"):
            require_clinic_lock(session, 2)
    with pytest.raises(RuntimeError):
        require_clinic_lock(session, 1)
    with context.database.write_transaction() as session, pytest.raises(RuntimeError):
        require_clinic_lock(session, 1)
