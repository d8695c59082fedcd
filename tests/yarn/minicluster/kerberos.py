"""A Kerberos realm for the minicluster, served by MIT's KDC."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

REALM = "DXGB.TEST"
USER = f"etl@{REALM}"
PROGRAMS = Path("/usr/sbin")
_DAEMONS = f"hadoop/localhost@{REALM}"
_WEB = f"HTTP/localhost@{REALM}"


def environment(root):
    """For clients and daemons alike. Nobody has a ticket to begin with."""
    return {
        "KRB5_CONFIG": f"{root}/krb5.conf",
        "KRB5_KDC_PROFILE": f"{root}/krb5.conf",
        "KRB5CCNAME": f"{root}/no-ticket",
        "JDK_JAVA_OPTIONS": f"-Djava.security.krb5.conf={root}/krb5.conf",
    }


def site_files(root):
    """What Kerberos adds to each file of Hadoop's configuration."""
    keytab = root / "hadoop.keytab"
    return {
        "core-site.xml": {"hadoop.security.authentication": "kerberos"},
        "hdfs-site.xml": {
            "dfs.block.access.token.enable": "true",
            "dfs.data.transfer.protection": "authentication",
            "ignore.secure.ports.for.testing": "true",  # else the DataNode wants HTTPS
            **{f"dfs.{daemon}.kerberos.principal": _DAEMONS for daemon in ("namenode", "datanode")},
            **{f"dfs.{daemon}.keytab.file": keytab for daemon in ("namenode", "datanode")},
            "dfs.web.authentication.kerberos.principal": _WEB,
        },
        "yarn-site.xml": {
            **{f"yarn.{daemon}.principal": _DAEMONS for daemon in ("resourcemanager", "nodemanager")},
            **{f"yarn.{daemon}.keytab": keytab for daemon in ("resourcemanager", "nodemanager")},
            # In place of a node's /etc/krb5.conf.
            "yarn.nodemanager.admin-env.JDK_JAVA_OPTIONS": environment(root)["JDK_JAVA_OPTIONS"],
            # Under Kerberos a node reads logs only through libhadoop, which the jars do not hold.
            "yarn.log-aggregation-enable": "false",
        },
    }


def create_realm(root, env):
    """Leaves the user's key in `root`/user.keytab."""
    (root / "krb5.conf").write_text(f"""\
[libdefaults]
default_realm = {REALM}
dns_lookup_kdc = false
dns_canonicalize_hostname = false
udp_preference_limit = 1
[realms]
{REALM} = {{
    kdc = 127.0.0.1:8888
    kdc_listen = 127.0.0.1:8888
    kdc_tcp_listen = 127.0.0.1:8888
    database_name = {root}/principals
    key_stash_file = {root}/stash
}}
""")

    def run(program, *arguments):
        subprocess.run([PROGRAMS / program, *arguments], env=env, check=True, capture_output=True)

    run("kdb5_util", "create", "-s", "-P", "for tests only")
    for principal, keytab in ((_DAEMONS, "hadoop"), (_WEB, "hadoop"), (USER, "user")):
        run("kadmin.local", "add_principal", "-randkey", principal)
        run("kadmin.local", "ktadd", "-k", root / f"{keytab}.keytab", principal)


@contextmanager
def kdc(cluster):
    with cluster.start(PROGRAMS / "krb5kdc", "-n") as server:
        try:
            said = server.stderr.readline()  # once it listens
            assert "starting" in said, said
            yield
        finally:
            server.kill()
