import pytest

from fieldfit import InputError
from fieldfit._tables.class_lists import read_class_list


def read(folder, text, name="classes.txt"):
    (folder / name).write_bytes(text.encode())
    return read_class_list(folder / name)


@pytest.mark.parametrize(
    ("text", "colours"),
    [
        ("sky\ntraffic light\n", None),
        ("\ufeffClass\r\n sky \r\n\r\ntraffic light;\r\n", None),
        ("1 traffic light\n0 sky\n", None),
        ("sky 0 0 255\ntraffic light 250 170 30\n", ((0, 0, 255), (250, 170, 30))),
        ("name,r,g,b\nsky,0,0,255\ntraffic light,250,170,30\n", ((0, 0, 255), (250, 170, 30))),
        ("0 0 255\tsky\n250 170 30\ttraffic light\n", ((0, 0, 255), (250, 170, 30))),
        (
            "# label:color_rgb\nsky:0,0,255::\ntraffic light:250,170,30::",
            ((0, 0, 255), (250, 170, 30)),
        ),
        ("2,traffic light,250,170,30\n1,sky,0,0,255\n", ((0, 0, 255), (250, 170, 30))),
        ("traffic light=1\nsky=0\n", None),
        ("sky, traffic light", None),
        ("traffic light,1\nsky,0\n", None),
        ("traffic light 2\nsky 1\n", None),
        ("1. sky\n2. traffic light\n", None),
        ('"name","index"\n"traffic light","2"\n"sky","1"\n', None),
        ("'sky'\n'traffic light'\n", None),
        ("Our classes\n\nID;Name;Count\n1;traffic light;7\n0;sky;9\n", None),
        ("Site,3\nname,index\ntraffic light,1.0\nsky,0.0\n", None),
        ("name,count\nsky,1\ntraffic light,0\n", None),
        (",label\n0,sky\n1,traffic light\n", None),
        ("Pixel Value, Class\n0, sky\n1, traffic light\n255, void\n", None),
        ("{1: 'traffic light',\n 0: 'sky'}", None),
        ("sky #0000ff\ntraffic light #FAAA1E\n", ((0, 0, 255), (250, 170, 30))),
    ],
)
def test_class_lists(tmp_path, text, colours):
    classes = read(tmp_path, text)
    assert (classes.names, classes.colours) == (("sky", "traffic light"), colours)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '["sky", "no"]'),
        ("a.json", '{"1": ["n2", "no"], "0": ["n1", "sky"]}'),
        ("a.json", '{"no": 2, "sky": 1}'),
        ("a.json", '{"size": 3, "id2label": {"1": "no", "0": "sky"}}'),
        ("a.json", '{"categories": [{"id": 2, "name": "no"}, {"id": 1, "name": "sky"}]}'),
        ("data.yaml", "train: here\nnames:\n  0: sky\n  1: no\n"),
    ],
)
def test_json_and_yaml(tmp_path, name, text):
    assert read(tmp_path, text, name).names == ("sky", "no")


@pytest.mark.parametrize(
    "names",
    [("stage 1", "stage 2"), ("30 mph", "50 km"), ("1", "0"), ("Corn, rust", "Corn, healthy")],
)
def test_numbers_and_commas_may_belong_to_the_names(tmp_path, names):
    assert read(tmp_path, "\n".join(names)).names == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cat,120\ndog,80\n", "numbers its classes 120, 80"),
        ("name,index\ncat,1\ndog,n/a\n", "'n/a' under 'index'"),
        ("0,n1,cat\n1,n2,dog\n", "several columns of text: n1, cat"),
        ('{"cat": "meow", "dog": "woof"}', "is no list of classes"),
    ],
)
def test_unclear_lists_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)
