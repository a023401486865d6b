"""Setting and lifting the waiting room."""

from litestar import delete, get, put
from litestar.params import JSONBody

from ekbaar.app.api.request import ApiRequest, needs
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.access.operators import Role
from ekbaar.payments.waiting_room import RoomRequest, RoomView


@get("/waiting-room", opt=needs(Scope.READ))
async def get_waiting_room(request: ApiRequest) -> RoomView:
    """Its rate, which is null while it is off, and how long a new checkout would wait."""
    return await request.services.waiting_room.get()


@put("/waiting-room", opt=needs(Scope.ADMIN, Role.ADMIN))
async def set_waiting_room(request: ApiRequest, data: JSONBody[RoomRequest]) -> RoomView:
    """Admit new checkouts at this rate. A higher rate also shortens the waits that have begun."""
    return await request.services.waiting_room.set(request.auth.actor, data)


@delete("/waiting-room", opt=needs(Scope.ADMIN, Role.ADMIN))
async def lift_waiting_room(request: ApiRequest) -> None:
    """Turn it off. Everybody who is waiting may pay at once."""
    await request.services.waiting_room.lift(request.auth.actor)
