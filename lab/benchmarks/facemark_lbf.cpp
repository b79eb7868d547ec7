// Trains OpenCV's FacemarkLBF, which its Python binding cannot. See landmarks_peer.py.
#include <fstream>
#include <opencv2/face.hpp>

const int SIDE = 160, POINTS = 68;

// Every patch is already centred on a detected face.
bool fixedBox(cv::InputArray, cv::OutputArray faces, void*) {
    cv::Mat(std::vector<cv::Rect>{{32, 48, 96, 96}}).copyTo(faces);
    return true;
}

int main(int argc, char** argv) {  // patches (uint8), shapes (float32), the model to write, starts a face
    if (argc != 5) return 2;
    cv::face::FacemarkLBF::Params params;
    params.model_filename = argv[3];
    params.initShape_n = std::stoi(argv[4]);
    auto facemark = cv::face::FacemarkLBF::create(params);
    facemark->setFaceDetector(fixedBox, nullptr);
    std::ifstream patches(argv[1], std::ios::binary), shapes(argv[2], std::ios::binary);
    cv::Mat patch(SIDE, SIDE, CV_8U);
    std::vector<cv::Point2f> shape(POINTS);
    while (patches.read(patch.ptr<char>(), SIDE * SIDE) &&
           shapes.read(reinterpret_cast<char*>(shape.data()), POINTS * sizeof(cv::Point2f)))
        facemark->addTrainingSample(patch.clone(), shape);
    facemark->training();
}
