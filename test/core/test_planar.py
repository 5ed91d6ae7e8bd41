"""A ground robot's localiser: three axes, its own covariance, and silence while it is parked."""

from dataclasses import replace

import numpy as np
import pytest
from support import kind_of, write_folder

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.simulation import simulate_drive

PLANE = [0, 1, 5]


def truth_of(drive):
    return drive.truth[np.isin(drive.stamps_ns, drive.localiser.stamps_ns)]


def distances(drive, result):
    errors = poses.error(truth_of(drive), result.poses)[:, PLANE]
    information = np.linalg.inv(result.covariance[:, PLANE][..., PLANE])
    return np.einsum("ni,nij,nj->n", errors, information, errors)


def test_it_is_calibrated_on_three_axes_and_claims_nothing_of_the_others(localiser_model):
    drives = list(map(simulate_drive, range(60, 70)))
    results = [ep.Predictor(localiser_model).run(drive.localiser) for drive in drives]
    assert 0.93 < np.mean(np.concatenate(list(map(distances, drives, results))) < 7.815) < 0.985
    result = results[0]
    assert (result.covariance.diagonal(0, 1, 2)[:, 2:5] >= 1e6).all()
    np.testing.assert_array_equal(result.covariance, result.aleatoric + result.epistemic)
    np.testing.assert_allclose(result.poses[:, 2:5], 0, atol=1e-9)


def test_only_the_plane_counts_for_the_risk(localiser_model, drive):
    widths = [0.15, 0.15, 1e-4, 1e-4, 1e-4, 0.1]
    settings = ep.TakeoverSettings(tolerance={"half_widths": widths})
    result = ep.Predictor(localiser_model, settings).run(drive.localiser)
    assert result.takeover.mean() < 0.1
    last = result.poses[-1], result.covariance[-1]
    ranking = ep.rank_grasps(localiser_model, *last, [poses.IDENTITY], widths)
    assert ranking.risk[0] == pytest.approx(result.risk[-1], abs=1e-3)


def test_a_tilted_pose_is_refused(localiser_model):
    tilted = poses.moved(poses.IDENTITY, [1, 2, 0, 0.3, 0, 0]).tolist()
    assert "tilted" in ep.Predictor(localiser_model).update(ep.Frame(0, tilted)).reason


def test_the_report_is_for_three_axes_whatever_the_reference_says_of_the_others(
    localiser_model, drive, tmp_path
):
    rocking = np.random.default_rng(0).normal(
        [0, 0, 0.3, 0, 0, 0], [0, 0, 0.01, 0.01, 0.01, 0], (2000, 6)
    )
    stamps, given = drive.localiser.stamps_ns, drive.localiser.poses
    folder = write_folder(
        tmp_path / "run", stamps, poses.moved(truth_of(drive), rocking[: len(given)]), given
    )
    evaluation = ep.evaluate(localiser_model, folder)
    expected = distances(drive, ep.Predictor(localiser_model).run(ep.Frames(stamps, given)))
    assert (evaluation.figures["axes"], evaluation.warnings) == (["x", "y", "rz"], [])
    assert evaluation.figures["coverage"] == pytest.approx((expected < 7.815).mean(), abs=0.01)
    evaluation.save_report(tmp_path / "report.html")
    assert "3 if Gaussian" in (tmp_path / "report.html").read_text()


def test_a_topic_is_scored_on_the_axes_that_it_supplies_and_the_report_compares(
    localiser_model, tmp_path
):
    simulate_drive(71, 2000).save(bag := tmp_path / "drive.mcap")
    figures = ep.evaluate_topic("/localiser", bag).figures
    assert (figures["coverage"], figures["nees_mean"] / 3) == pytest.approx((0.95, 1), abs=0.1)
    assert figures["fused"]["pose"]["coverage"]["60"] < 0.3
    own = ep.evaluate(localiser_model, bag).figures["own"]
    assert own["coverage"] == pytest.approx(figures["coverage"], abs=1e-6)
    assert (own["factor"], own["sharpness"]) == pytest.approx((1, 1), abs=0.15)


def test_the_own_covariance_sizes_ours_even_beyond_training(localiser_model, drive):
    def stds(covariances):
        result = ep.Predictor(localiser_model).run(
            replace(drive.localiser, covariances=covariances)
        )
        return np.sqrt(result.covariance[:, 0, 0]), result

    given = drive.localiser.covariances
    ours = stds(given)[0]
    assert np.corrcoef(ours, np.sqrt(given[:, 0]))[0, 1] > 0.9
    lost, result = stds(given * 1e4)
    assert (lost > 20 * ours).all() and result.takeover.all()
    for missing in (None, 0 * given, np.nan * given):
        assert stds(missing)[0].mean() > ours.mean()
        assert (distances(drive, stds(missing)[1]) < 7.815).mean() > 0.93


def test_a_gap_is_a_fault_only_if_the_robot_moved_on(localiser_model, drive):
    predictor = ep.Predictor(
        localiser_model, ep.TakeoverSettings(tolerance={"half_widths": [0.3] * 6})
    )
    after_stops = np.diff(drive.localiser.stamps_ns, prepend=2**62) > 8e9
    assert after_stops.any() and not predictor.run(drive.localiser).takeover[after_stops].any()
    rows = np.r_[:100, 130:160]
    assert kind_of(predictor.run(drive.localiser.select(rows)).reasons[100]) in (
        "jump",
        "recovering",
    )
