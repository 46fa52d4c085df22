import java.net.Authenticator;
import java.net.PasswordAuthentication;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Fetches a URL with a bearer token and prints the body. The first argument picks one of Java's two clients. */
class Fetch {
    public static void main(String[] arguments) throws Exception {
        var uri = URI.create(arguments[1]);
        var credential = "Bearer " + System.getenv("API_TOKEN");
        if (arguments[0].equals("HttpClient")) {
            var request = HttpRequest.newBuilder(uri).header("Authorization", credential).build();
            System.out.println(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
        } else {
            logInToProxy();
            var connection = uri.toURL().openConnection();
            connection.setRequestProperty("Authorization", credential);
            System.out.println(new String(connection.getInputStream().readAllBytes()));
        }
    }

    private static void logInToProxy() {
        var login = URI.create(System.getenv().getOrDefault("HTTPS_PROXY", "")).getUserInfo();
        if (login == null) {
            return;
        }
        Authenticator.setDefault(new Authenticator() {
            @Override
            protected PasswordAuthentication getPasswordAuthentication() {
                var password = login.split(":")[1].toCharArray();
                return getRequestorType() == RequestorType.PROXY ? new PasswordAuthentication("sandbox", password) : null;
            }
        });
    }
}
