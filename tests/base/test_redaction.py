import pytest

from feedline.base.redaction import redacted, without_secrets


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("s3://key:secret@bucket/a?region=x", "s3://bucket/a"),
        ("s3://key:se/cr?et@bucket/a", "s3://bucket/a"),
        ("ftp://me:p@ss@host:21/a", "ftp://host:21/a"),
        ("https://token@host/a", "https://host/a"),
        ("https://host/a b?X-Amz-Signature=1&mail=me@host", "https://host/a b"),
        ("simplecache::s3://key:secret@bucket/a", "simplecache::s3://bucket/a"),
        ("abfs://container:secret@account/a", "abfs://account/a"),
        ("abfs://container@account/a?sig=secret", "abfs://container@account/a"),
    ],
)
def test_a_url_loses_its_secrets(name, shown):
    assert without_secrets(name) == shown


@pytest.mark.parametrize(
    "name", ["/a:b@c?.txt", "http://host:80/a@2x.png", "http://[::1]:80/a@b", "hf://sets/a@v:1/b"]
)
def test_a_name_without_secrets_stays_as_it_is(name):
    assert without_secrets(name) == name


def test_a_message_loses_the_secrets_of_its_urls_wherever_they_stand():
    url = "s3://key:top%2Fsecret@bucket/a?region=eu-west-1&token=abcdefgh"
    message = "top/secret and abcdefgh fail in eu-west-1 for 'https://cdn/a?sig=1', twice"
    assert redacted(message, url) == "*** and *** fail in eu-west-1 for 'https://cdn/a', twice"
