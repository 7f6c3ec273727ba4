from feedline.engine.landmarks import Landmarks


def test_landmarks_thin_out_with_age_but_stay_near():
    landmarks = Landmarks(0, 0)
    for position in range(1, 100_001):
        landmarks.add(position, position)
    assert len({landmarks.before(position) for position in range(100_001)}) < 500
    for age in (0, 10, 1_000, 90_000):
        found, _ = landmarks.before(100_000 - age)
        assert 0 <= 100_000 - age - found <= age / 8
