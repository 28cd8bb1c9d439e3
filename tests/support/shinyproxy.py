"""ShinyProxy's pods, labelled as it labels them."""

PREFIX = "openanalytics.eu/"


def session(cluster, name, on, *, realm="shop-reports", config="aaa", annotations=None, **options):
    return cluster.apps.pod(
        name,
        on=on,
        labels={PREFIX + "sp-proxied-app": "true", PREFIX + "sp-instance": config},
        annotations={
            PREFIX + "sp-realm-id": realm,
            PREFIX + "sp-user-id": "private-user-name",
            **{PREFIX + key: value for key, value in (annotations or {}).items()},
        },
        **options,
    ).first


def server(cluster, on, *, name="shinyproxy", realm="shop-reports", config="aaa"):
    labels = {"app": "shinyproxy", PREFIX + "sp-realm-id": realm, PREFIX + "sp-instance": config}
    return cluster.apps.deployment(name, on=on, labels=labels).first


def log_out(cluster, life):
    """The server deletes a session's pod with no grace period."""
    cluster.admin.remove_now(life.pod)
