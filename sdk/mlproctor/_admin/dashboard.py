"""A link that signs a browser in, and the leaderboard."""

from pydantic import BaseModel

from mlproctor._admin.resource import Model, Resource


class SignInLink(BaseModel):
    path: str
    """To open on the service's own address."""
    seconds: int


class Dashboard(Resource):
    def create_sign_in_link(self) -> SignInLink:
        return self._post(SignInLink, "/v1/sign-in-links")

    def leaderboard(self, kind: type[Model]) -> Model:
        return self._get(kind, "/v1/leaderboard")

    def leaderboard_csv(self) -> str:
        with self._stream("GET", "/v1/leaderboard", format="csv") as response:
            return response.read().decode()

    def site(self) -> bytes:
        """A zip of static pages."""
        with self._stream("GET", "/v1/leaderboard/site") as response:
            return response.read()
