"""Asks the API server about the caller. Every signed-in user may, and nothing is stored."""

from lastcall.errors import ApiError
from lastcall.kube.client import Kube


def own_groups(kube: Kube) -> list[str] | None:
    """None if the server does not tell, as before Kubernetes 1.28."""
    body = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        review = kube.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body)
    except ApiError as error:
        if error.code in ("NotFound", "Forbidden"):
            return None
        raise
    return list(review["status"]["userInfo"].get("groups", []))
